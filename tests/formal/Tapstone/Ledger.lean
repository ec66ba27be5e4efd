import Tapstone.Chain

/-! A ledger, and all that can be done to one. -/
namespace Tapstone

inductive Class | observed | declared | derived
  deriving DecidableEq

/-- What follows the first `key` in a text. -/
def after (key : Bytes) : Bytes → Bytes
  | [] => []
  | text@(_ :: rest) => if key.isPrefixOf text then text.drop key.length else after key rest

def Class.word : Class → String
  | observed => "OBSERVED"
  | declared => "DECLARED"
  | derived => "DERIVED"

def classOf (line : Bytes) : Option Class :=
  let stated := after (ascii "\"evidence_class\":\"") line
  [Class.observed, .declared, .derived].find? fun candidate => (ascii candidate.word).isPrefixOf stated

structure Ledger where
  lines : List Bytes := []
  head : Head := .empty
  /-- The artifacts whose bytes are held. -/
  content : List Bytes := []

inductive Action
  /-- Stores artifacts, and appends the line that names them. -/
  | record (start : Bytes) (artifacts : List Bytes)
  /-- Appends an erasure, and deletes what it names. -/
  | erase (start : Bytes) (artifacts : List Bytes)
  /-- Compresses files. The model holds what they decode to. -/
  | compact
  /-- Any view at all. -/
  | present (view : Ledger → Bytes)

def Ledger.append (H : Hash) (ledger : Ledger) (start : Bytes) : Ledger :=
  let line := link H ledger.head start
  { ledger with lines := ledger.lines ++ [line], head := ledger.head.after H line }

def Ledger.act (H : Hash) (ledger : Ledger) : Action → Ledger
  | .record start artifacts => { ledger.append H start with content := ledger.content ++ artifacts }
  | .erase start artifacts => { ledger.append H start with content := ledger.content.filter (· ∉ artifacts) }
  | .compact | .present _ => ledger

def Ledger.run (H : Hash) (ledger : Ledger) (actions : List Action) : Ledger := actions.foldl (act H) ledger

def Ledger.Sound (H : Hash) (ledger : Ledger) : Prop := walk H .empty ledger.lines = some ledger.head

def Action.presents : Action → Bool
  | present _ => true
  | _ => false

end Tapstone
