import Tapstone.Ledger
import Tapstone.Recorder
import Tapstone.Sha256

/-! Runs the model. Each line of the input is a case, and gets one line in answer. Bytes are written in hex. -/
open Tapstone

def unhex (text : String) : Bytes :=
  let value (digit : UInt8) : UInt8 := if digit < 97 then digit - 48 else digit - 87
  let digits := text.toUTF8
  (List.range (digits.size / 2)).map fun (n : Nat) => (16 : UInt8) * value digits[2 * n]! + value digits[2 * n + 1]!

def text (bytes : Bytes) : String := String.fromUTF8! ⟨bytes.toArray⟩

def spaced {α} [ToString α] (items : List α) : String := " ".intercalate (items.map toString)

def chainCase (seq hash : String) (lines : List String) : Option String := do
  let digest ← if length : (ascii hash).length = 64 then some ⟨_, length⟩ else none
  return if passes Sha256.hash (lines.map unhex) ⟨← seq.toNat?, some digest⟩ then "passes" else "fails"

def readAction (word : String) : Option Action :=
  match word.splitOn ":" with
  | "record" :: start :: artifacts => some (.record (unhex start) (artifacts.map ascii))
  | "erase" :: start :: artifacts => some (.erase (unhex start) (artifacts.map ascii))
  | ["compact"] => some .compact
  | ["present"] => some (.present (·.lines.flatten))
  | _ => none

def historyCase (actions : List String) : Option String := do
  let ledger := Ledger.run Sha256.hash {} (← actions.mapM readAction)
  let classes := ledger.lines.flatMap classesOf
  let content := (ledger.content.map text).eraseDups.mergeSort
  return s!"lines {text (Sha256.hash ledger.lines.flatten)} classes {spaced (classes.map (·.word))} content {spaced content}"

def readStep (word : String) : Option Step :=
  match word.splitOn ":" with
  | ["tick", micros] => micros.toNat?.map .tick
  | ["admit"] => some .admit
  | ["refuse"] => some .refuse
  | ["report", serial, ends] => serial.toNat?.map (.report · (ends == "true"))
  | ["lose", since] => since.toNat?.map .lose
  | ["take"] => some .take
  | ["build"] => some .build
  | ["spill", serial] => serial.toNat?.map .spill
  | ["declare"] => some .declare
  | _ => none

def describe (line : Line) : String :=
  match line.entry with
  | .event serial ends => s!"event:{serial}:{ends}@{line.watermark.getD 0}"
  | .gap first last => s!"gap:{first}:{last}@{line.watermark.getD 0}"

/-- `commits` has a letter for each line that is on the disk, oldest first: `e` if it ends a commit. -/
def crashCase (commits : String) (steps : List String) : Option String := do
  let recorder := Recorder.run (← steps.mapM readStep)
  let durable := recorder.crash (recorder.lines.length - commits.length) (commits.toList[·]? == some 'e')
  let .gap since _ :: rest := entries (recover recorder.clock durable) | none
  let abandoned := (rest.take (rest.length - durable.length)).filterMap fun | .event serial _ => some serial | _ => none
  return s!"built {spaced (recorder.lines.reverse.map describe)} abandoned {spaced abandoned.mergeSort} gap {since}"

def answer : List String → Option String
  | "chain" :: seq :: hash :: lines => chainCase seq hash lines
  | "history" :: actions => historyCase actions
  | "crash" :: commits :: steps => crashCase commits steps
  | _ => none

def main : IO Unit := do
  let input ← IO.getStdin
  repeat
    let line ← input.getLine
    if line.isEmpty then break
    let some said := answer (line.trimAsciiEnd.toString.splitOn " ") | throw (.userError s!"not a case: {line}")
    IO.println said
