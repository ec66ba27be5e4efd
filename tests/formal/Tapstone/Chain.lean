/-!
The chain of format 3, byte for byte. A line is its *start*, which is all of it up to the end of `events`, and an end that follows
from the start and the line before. The hash is a parameter, so nothing is assumed of it.
-/
namespace Tapstone

abbrev Bytes := List UInt8

def ascii (text : String) : Bytes := text.toUTF8.toList

/-- A hash as a line spells it, in 64 hex digits. -/
abbrev Digest := { digits : Bytes // digits.length = 64 }

abbrev Hash := Bytes → Digest

/-- Where a chain ends. Once it has a record, this is an anchor. -/
structure Head where
  seq : Nat
  hash : Option Digest
  deriving DecidableEq

def Head.empty : Head := ⟨0, none⟩

def quoted : Option Digest → Bytes
  | none => ascii "null"
  | some digest => ascii "\"sha256:" ++ (digest.val ++ ascii "\"")

def beforePrevious (seq : Nat) : Bytes := ascii s!",\"seq\":{seq},\"prev_hash\":"

/-- What `record_hash` is the hash of: all of the line before that member. -/
def hashed (start : Bytes) (previous : Head) : Bytes :=
  start ++ beforePrevious (previous.seq + 1) ++ quoted previous.hash

/-- The end of a line that states `hash` as its own. -/
def ending (previous : Head) (hash : Digest) : Bytes :=
  beforePrevious (previous.seq + 1) ++ quoted previous.hash ++ ascii ",\"record_hash\":" ++ quoted (some hash)
    ++ ascii "}\n"

def Digest.zero : Digest := ⟨List.replicate 64 48, by simp⟩

def startOf (previous : Head) (line : Bytes) : Bytes :=
  line.take (line.length - (ending previous .zero).length)

/-- The line that a writer makes. -/
def link (H : Hash) (previous : Head) (start : Bytes) : Bytes :=
  start ++ ending previous (H (hashed start previous))

def Head.after (H : Hash) (previous : Head) (line : Bytes) : Head :=
  ⟨previous.seq + 1, some (H (hashed (startOf previous line) previous))⟩

/-- The verifier's rule for one line. -/
def follows (H : Hash) (previous : Head) (line : Bytes) : Bool :=
  line = link H previous (startOf previous line)

/-- The head after `lines`, unless one of them fails. -/
def walk (H : Hash) (head : Head) : List Bytes → Option Head
  | [] => some head
  | line :: rest => if follows H head line then walk H (head.after H line) rest else none

/-- The chain is sound, and holds `anchor`. This is `verify --expect`, as far as the chain goes. -/
def passes (H : Hash) (lines : List Bytes) (anchor : Head) : Bool :=
  (walk H .empty lines).isSome && walk H .empty (lines.take anchor.seq) = some anchor

/-- Everything that the verifier hashes on its walk. -/
def inputs (H : Hash) (head : Head) : List Bytes → List Bytes
  | [] => []
  | line :: rest => hashed (startOf head line) head :: inputs H (head.after H line) rest

theorem quoted_length (one other : Digest) : (quoted (some one)).length = (quoted (some other)).length := by
  simp [quoted, one.property, other.property]

theorem ending_length (previous : Head) (one other : Digest) :
    (ending previous one).length = (ending previous other).length := by
  simp [ending, quoted_length one other]

theorem startOf_line (previous : Head) (start : Bytes) (hash : Digest) :
    startOf previous (start ++ ending previous hash) = start := by
  simp [startOf, ending_length previous hash .zero]

theorem follows_link (H : Hash) (previous : Head) (start : Bytes) : follows H previous (link H previous start) := by
  simp [follows, link, startOf_line]

theorem walk_append (H : Hash) (head : Head) (first second : List Bytes) :
    walk H head (first ++ second) = (walk H head first).bind (walk H · second) := by
  induction first generalizing head with
  | nil => simp [walk]
  | cons line rest ih => by_cases sound : follows H head line <;> simp [walk, sound, ih]

theorem walk_seq {H : Hash} {head last : Head} {lines : List Bytes} (walked : walk H head lines = some last) :
    last.seq = head.seq + lines.length := by
  induction lines generalizing head with
  | nil => simp_all [walk]
  | cons line rest ih =>
    simp only [walk, Option.ite_none_right_eq_some] at walked
    simp only [ih walked.2, Head.after, List.length_cons]
    omega

end Tapstone
