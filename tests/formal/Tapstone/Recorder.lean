/-!
One run of the recorder: the door, the queue, the accounts and the lines, and then a crash and recovery.
Time is 0 when the run starts. Lists of lines have the newest first.
-/
namespace Tapstone

structure Exchange where
  serial : Nat
  began : Nat

inductive Entry
  | event (serial : Nat) (ends : Bool)
  | gap (first last : Nat)
  deriving DecidableEq

structure Line where
  entry : Entry
  watermark : Option Nat

/-- `proxy/recorder/src/accounts`, without its counts. -/
structure Accounts where
  seenUntil : Nat := 0
  running : List Exchange := []
  /-- The running exchanges that have no line yet. -/
  unwritten : List Exchange := []
  /-- When the loss began that is not declared yet. -/
  undeclared : Option Nat := none

def earliest (loss : Option Nat) (time : Nat) : Nat := loss.elim time (min · time)

def Accounts.watermark (accounts : Accounts) : Nat :=
  accounts.unwritten.foldr (min ·.began ·) (earliest accounts.undeclared accounts.seenUntil)

def Accounts.lost (accounts : Accounts) (since : Nat) : Accounts :=
  { accounts with undeclared := some (earliest accounts.undeclared since) }

def Accounts.wrote (accounts : Accounts) (serial : Nat) (ends : Bool) : Accounts :=
  { accounts with
    unwritten := accounts.unwritten.filter (·.serial != serial)
    running := accounts.running.filter fun exchange => !ends || exchange.serial != serial }

inductive What | began | event (ends : Bool)

structure Report where
  serial : Nat
  time : Nat
  what : What

structure Recorder where
  clock : Nat := 0
  /-- Every exchange that has begun, recorded or not. The real recorder cannot know this. -/
  begun : List Exchange := []
  /-- When the loss began that the door has noted and the builder has not taken. -/
  door : Option Nat := none
  queue : List Report := []
  taken : List Report := []
  accounts : Accounts := {}
  /-- Those that were built, durable or not. -/
  lines : List Line := []

/-- Threads interleave, so the steps can come in any order. -/
inductive Step
  | tick (micros : Nat)
  /-- An exchange begins, and gets into the queue. -/
  | admit
  /-- An exchange begins, and the queue has no room for it. -/
  | refuse
  | report (serial : Nat) (ends : Bool)
  /-- The door notes some other loss, such as a part of an exchange. -/
  | lose (since : Nat)
  /-- The builder takes the queue and the door's losses at once. -/
  | take
  /-- The builder works off one report. -/
  | build
  /-- Bytes of an exchange could not be spooled. -/
  | spill (serial : Nat)
  | declare

def Recorder.write (r : Recorder) (accounts : Accounts) (entry : Entry) : Recorder :=
  { r with accounts, lines := ⟨entry, some accounts.watermark⟩ :: r.lines }

def Recorder.step (r : Recorder) : Step → Recorder
  | .tick micros => { r with clock := r.clock + micros }
  | .admit =>
    { r with begun := ⟨r.begun.length, r.clock⟩ :: r.begun, queue := r.queue ++ [⟨r.begun.length, r.clock, .began⟩] }
  | .refuse => { r with begun := ⟨r.begun.length, r.clock⟩ :: r.begun, door := some (earliest r.door r.clock) }
  | .report serial ends => { r with queue := r.queue ++ [⟨serial, r.clock, .event ends⟩] }
  | .lose since => { r with door := some (earliest r.door since) }
  | .take =>
    { r with taken := r.taken ++ r.queue, queue := [], door := none, accounts := r.door.elim r.accounts r.accounts.lost }
  | .build =>
    match r.taken with
    | [] => r
    | ⟨serial, time, what⟩ :: taken =>
      let accounts := { r.accounts with seenUntil := time }
      match what with
      | .began =>
        let exchange := ⟨serial, time⟩
        let accounts := { accounts with running := exchange :: accounts.running, unwritten := exchange :: accounts.unwritten }
        { r with taken, accounts }
      | .event ends =>
        if accounts.running.any (·.serial == serial) then
          Recorder.write { r with taken } (accounts.wrote serial ends) (.event serial ends)
        else
          { r with taken, accounts }
  | .spill serial =>
    let since := (r.accounts.running.find? (·.serial == serial)).elim r.accounts.seenUntil (·.began)
    { r with accounts := r.accounts.lost since }
  | .declare =>
    match r.accounts.undeclared with
    | none => r
    | some since => r.write { r.accounts with undeclared := none } (.gap since r.clock)

def Recorder.run (steps : List Step) : Recorder := steps.foldl step {}

/-- Only the last line of a commit keeps its watermark. `endsCommit` is given the number of lines before it. -/
def committed (endsCommit : Nat → Bool) : List Line → List Line
  | [] => []
  | line :: older =>
    { line with watermark := if endsCommit older.length then line.watermark else none } :: committed endsCommit older

/-- What is on the disk after a crash that took the newest `lost` lines, perhaps from the middle of a commit. -/
def Recorder.crash (r : Recorder) (lost : Nat) (endsCommit : Nat → Bool) : List Line :=
  committed endsCommit (r.lines.drop lost)

def entries (lines : List Line) : List Entry := lines.map (·.entry)

def lastWatermark : List Line → Nat
  | [] => 0
  | line :: older => line.watermark.getD (lastWatermark older)

/-- The exchanges that have a line and no ending. -/
def unended (lines : List Line) : List Nat :=
  let serials := (entries lines).filterMap fun | .event serial _ => some serial | .gap .. => none
  serials.eraseDups.filter fun serial => .event serial true ∉ entries lines

def abandon (serials : List Nat) (lines : List Line) : List Line := serials.map (⟨.event · true, none⟩) ++ lines

/-- `store/src/recover.rs`: ends the open exchanges, and declares a gap from the last watermark. -/
def recover (now : Nat) (lines : List Line) : List Line :=
  let since := min (lastWatermark lines) now
  ⟨.gap since now, some since⟩ :: abandon (unended lines) lines

def InGap (entries : List Entry) (exchange : Exchange) : Prop :=
  ∃ first last, .gap first last ∈ entries ∧ first ≤ exchange.began ∧ exchange.began ≤ last

def Ended (entries : List Entry) (exchange : Exchange) : Prop := .event exchange.serial true ∈ entries

end Tapstone
