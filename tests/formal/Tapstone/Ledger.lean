import Tapstone.Chain

/-! A ledger, and all that can be done to one. -/
namespace Tapstone

inductive Class | observed | declared | derived
  deriving DecidableEq

def Class.word : Class → String
  | observed => "OBSERVED"
  | declared => "DECLARED"
  | derived => "DERIVED"

/-- The class of each event in a line. No name can imitate the key, since a string's quotes are escaped. -/
def classesOf : Bytes → List Class
  | [] => []
  | text@(_ :: rest) =>
    [Class.observed, .declared, .derived].filter (fun it => (ascii s!",\"class\":\"{it.word}\"").isPrefixOf text)
      ++ classesOf rest

structure Ledger where
  lines : List Bytes := []
  head : Head := .empty
  /-- The detail blocks, and the artifacts that a line names itself, whose bytes are held. -/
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
