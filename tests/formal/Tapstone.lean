import Tapstone.Anchors
import Tapstone.Crash
import Tapstone.Invariants
import Tapstone.Sha256
