import Tapstone.Recorder

/-! Every watermark is true: each exchange begun before it has a line, or lies in a gap, by the line that states it. -/
namespace Tapstone

def Covered (entries : List Entry) (exchange : Exchange) : Prop :=
  (∃ ends, .event exchange.serial ends ∈ entries) ∨ InGap entries exchange

theorem Covered.mono {fewer more : List Entry} {exchange : Exchange} (subset : fewer ⊆ more) :
    Covered fewer exchange → Covered more exchange
  | .inl ⟨ends, mem⟩ => .inl ⟨ends, subset mem⟩
  | .inr ⟨first, last, mem, within⟩ => .inr ⟨first, last, subset mem, within⟩

def Truthful (begun : List Exchange) (clock : Nat) : List Line → Prop
  | [] => True
  | line :: older =>
    Truthful begun clock older ∧ ∀ mark, line.watermark = some mark →
      mark ≤ clock ∧ ∀ exchange ∈ begun, exchange.began < mark → Covered (entries (line :: older)) exchange

/-- What begins later is behind no earlier watermark. -/
theorem Truthful.later {begun begun' : List Exchange} {clock clock' : Nat} (forward : clock ≤ clock')
    (new : ∀ exchange ∈ begun', exchange ∈ begun ∨ clock ≤ exchange.began) :
    ∀ {lines}, Truthful begun clock lines → Truthful begun' clock' lines
  | [], _ => trivial
  | _ :: _, ⟨older, newest⟩ => ⟨older.later forward new, by grind⟩

def Since (loss : Option Nat) (time : Nat) : Prop := ∃ since, loss = some since ∧ since ≤ time

/-- Where an exchange can be. Unless it is covered, each place holds the watermark back. -/
inductive Located (r : Recorder) (exchange : Exchange) : Prop
  | covered : Covered (entries r.lines) exchange → Located r exchange
  | unwritten : exchange ∈ r.accounts.unwritten → Located r exchange
  | undeclared : Since r.accounts.undeclared exchange.began → Located r exchange
  | queued : ⟨exchange.serial, exchange.began, .began⟩ ∈ r.taken ++ r.queue → Located r exchange
  | atTheDoor : Since r.door exchange.began → r.accounts.seenUntil ≤ exchange.began →
      (∀ report ∈ r.taken, report.time ≤ exchange.began) → Located r exchange

/-- Times are read under the queue's lock, so they never run against its order. -/
structure Orderly (r : Recorder) : Prop where
  sorted : (r.taken ++ r.queue).Pairwise (·.time ≤ ·.time)
  within : ∀ report ∈ r.taken ++ r.queue, r.accounts.seenUntil ≤ report.time ∧ report.time ≤ r.clock
  seen : r.accounts.seenUntil ≤ r.clock
  begun : ∀ exchange ∈ r.begun, exchange.began ≤ r.clock

theorem Orderly.step {r : Recorder} (orderly : Orderly r) (step : Step) : Orderly (r.step step) := by
  obtain ⟨sorted, within, seen, begun⟩ := orderly
  cases step with
  | take => cases door : r.door <;> constructor <;> simp_all [Recorder.step, Accounts.lost]
  | build =>
    simp only [Recorder.step]
    split
    · exact ⟨sorted, within, seen, begun⟩
    rename_i taken
    simp only [taken, List.cons_append, List.pairwise_cons, List.forall_mem_cons] at sorted within
    have later report mem := And.intro (sorted.1 report mem) (within.2 report mem).2
    (repeat' split) <;> exact ⟨sorted.2, later, within.1.2, begun⟩
  | declare => simp only [Recorder.step]; split <;> exact ⟨sorted, within, seen, begun⟩
  | _ => constructor <;> simp only [Recorder.step, Accounts.lost] <;> grind

theorem earliest_le (loss : Option Nat) (time : Nat) : earliest loss time ≤ time := by
  cases loss <;> simp [earliest, Nat.min_le_right]

theorem Since.earliest_le {loss : Option Nat} {time : Nat} (other : Nat) : Since loss time → earliest loss other ≤ time
  | ⟨_, noted, before⟩ => by simp only [noted, earliest, Option.elim]; omega

theorem Since.more {loss : Option Nat} {time : Nat} (since : Since loss time) (other : Nat) :
    Since (some (earliest loss other)) time := ⟨_, rfl, since.earliest_le other⟩

theorem located_build {r : Recorder} {exchange : Exchange} (located : Located r exchange) :
    Located (r.step .build) exchange := by
  simp only [Recorder.step]
  split
  · exact located
  rename_i serial time what rest taken
  cases located with
  | covered covered =>
    repeat' split
    · exact .covered covered
    · exact .covered (covered.mono (List.subset_cons_self ..))
    · exact .covered covered
  | unwritten mem =>
    repeat' split
    · exact .unwritten (.tail _ mem)
    · by_cases same : exchange.serial = serial
      · exact .covered (.inl (by simp [Recorder.write, entries, same]))
      · exact .unwritten (by simp [Recorder.write, Accounts.wrote, mem, same])
    · exact .unwritten mem
  | undeclared since => (repeat' split) <;> exact .undeclared since
  | queued mem =>
    rw [taken] at mem
    cases mem with
    | head => exact .unwritten (.head _)
    | tail _ mem => (repeat' split) <;> exact .queued mem
  | atTheDoor since _ earlier =>
    simp only [taken, List.forall_mem_cons] at earlier
    (repeat' split) <;> exact .atTheDoor since earlier.1 earlier.2

theorem located_take {r : Recorder} {exchange : Exchange} (located : Located r exchange) :
    Located (r.step .take) exchange := by
  simp only [Recorder.step]
  cases located with
  | covered covered => exact .covered covered
  | unwritten mem => cases r.door <;> exact .unwritten mem
  | undeclared since =>
    cases r.door
    · exact .undeclared since
    · exact .undeclared (since.more _)
  | queued mem => exact .queued (by simpa using mem)
  | atTheDoor since =>
    obtain ⟨_, noted, before⟩ := since
    rw [noted]
    exact .undeclared ⟨_, rfl, Nat.le_trans (earliest_le ..) before⟩

theorem located_declare {r : Recorder} {exchange : Exchange} (begun : exchange.began ≤ r.clock)
    (located : Located r exchange) : Located (r.step .declare) exchange := by
  simp only [Recorder.step]
  split
  · exact located
  rename_i first noted
  cases located with
  | covered covered => exact .covered (covered.mono (List.subset_cons_self ..))
  | unwritten mem => exact .unwritten mem
  | undeclared since => exact .covered (.inr ⟨first, r.clock, .head _, by simpa [Since, noted] using since, begun⟩)
  | queued mem => exact .queued mem
  | atTheDoor since seen earlier => exact .atTheDoor since seen earlier

theorem Located.step {r : Recorder} {exchange : Exchange} (begun : exchange.began ≤ r.clock)
    (located : Located r exchange) : ∀ step, Located (r.step step) exchange
  | .build => located_build located
  | .take => located_take located
  | .declare => located_declare begun located
  | .tick _ | .admit | .refuse | .report .. | .lose _ | .spill _ => by
    cases located with
    | covered covered => exact .covered covered
    | unwritten mem => exact .unwritten mem
    | undeclared since => first | exact .undeclared since | exact .undeclared (since.more _)
    | queued mem => exact .queued (by simp only [Recorder.step]; grind)
    | atTheDoor since seen earlier =>
      first | exact .atTheDoor since seen earlier | exact .atTheDoor (since.more _) seen earlier

theorem all_located {r : Recorder} (orderly : Orderly r) (located : ∀ exchange ∈ r.begun, Located r exchange)
    (step : Step) : ∀ exchange ∈ (r.step step).begun, Located (r.step step) exchange := by
  have old exchange mem := (located exchange mem).step (orderly.begun exchange mem) step
  cases step with
  | admit => exact List.forall_mem_cons.2 ⟨.queued (by simp [Recorder.step]), old⟩
  | refuse =>
    have earlier report mem := (orderly.within report (List.mem_append_left _ mem)).2
    exact List.forall_mem_cons.2 ⟨.atTheDoor ⟨_, rfl, earliest_le ..⟩ orderly.seen earlier, old⟩
  | build | declare =>
    refine fun exchange mem => old exchange ?_
    simp only [Recorder.step] at mem
    (repeat' split at mem) <;> exact mem
  | _ => exact old

theorem watermark_le (accounts : Accounts) :
    accounts.watermark ≤ earliest accounts.undeclared accounts.seenUntil ∧
      ∀ exchange ∈ accounts.unwritten, accounts.watermark ≤ exchange.began := by
  unfold Accounts.watermark
  induction accounts.unwritten with
  | nil => simp
  | cons => grind

theorem watermark_is_true {r : Recorder} (orderly : Orderly r) (located : ∀ exchange ∈ r.begun, Located r exchange) :
    r.accounts.watermark ≤ r.clock ∧
      ∀ exchange ∈ r.begun, exchange.began < r.accounts.watermark → Covered (entries r.lines) exchange := by
  obtain ⟨belowLoss, belowUnwritten⟩ := watermark_le r.accounts
  have belowSeen := Nat.le_trans belowLoss (earliest_le ..)
  refine ⟨Nat.le_trans belowSeen orderly.seen, fun exchange mem before => ?_⟩
  cases located exchange mem with
  | covered covered => exact covered
  | unwritten mem => have := belowUnwritten exchange mem; omega
  | undeclared since => have := since.earliest_le r.accounts.seenUntil; omega
  | queued mem => have : _ ≤ exchange.began := (orderly.within _ mem).1; omega
  | atTheDoor _ seen => omega

/-- A step writes no line, or one with the watermark that the accounts have after it. -/
theorem step_lines (r : Recorder) (step : Step) :
    (r.step step).lines = r.lines ∨
      ∃ entry, (r.step step).lines = ⟨entry, some (r.step step).accounts.watermark⟩ :: r.lines := by
  cases step <;> simp only [Recorder.step] <;> (repeat' split) <;> simp [Recorder.write]

theorem step_forward (r : Recorder) (step : Step) :
    r.clock ≤ (r.step step).clock ∧ ∀ exchange ∈ (r.step step).begun, exchange ∈ r.begun ∨ r.clock ≤ exchange.began := by
  cases step <;> simp only [Recorder.step, Recorder.write] <;> grind

structure Invariant (r : Recorder) : Prop where
  orderly : Orderly r
  located : ∀ exchange ∈ r.begun, Located r exchange
  truthful : Truthful r.begun r.clock r.lines

theorem Invariant.step {r : Recorder} (holds : Invariant r) (step : Step) : Invariant (r.step step) := by
  have orderly := holds.orderly.step step
  have located := all_located holds.orderly holds.located step
  have older := holds.truthful.later (step_forward r step).1 (step_forward r step).2
  refine ⟨orderly, located, ?_⟩
  rcases step_lines r step with same | ⟨entry, wrote⟩
  · exact same ▸ older
  · have newest := watermark_is_true orderly located
    rw [wrote] at newest ⊢
    exact ⟨older, fun _ stated => Option.some.inj stated ▸ newest⟩

theorem invariant (steps : List Step) : Invariant (Recorder.run steps) := by
  have initial : Invariant {} := ⟨⟨by simp, by simp, by simp, by simp⟩, by simp, trivial⟩
  exact List.foldlRecOn steps Recorder.step initial fun _ holds step _ => holds.step step

end Tapstone
