import Tapstone.Chain

/-! An anchor pins every byte before it. -/
namespace Tapstone

/--
Two different texts with one hash, one from each list. That some collision exists would say nothing, since every hash
of a fixed length has them. Whoever holds these lists can point at this one.
-/
def Collide (H : Hash) (these those : List Bytes) : Prop :=
  ∃ one ∈ these, ∃ other ∈ those, one ≠ other ∧ H one = H other

theorem quoted_injective {one other : Option Digest} (alike : one.isSome = other.isSome) {front front' : Bytes}
    (same : front ++ quoted one = front' ++ quoted other) : front = front' ∧ one = other := by
  match one, other with
  | none, none => simpa using same
  | some one, some other =>
    obtain ⟨fronts, digits⟩ := List.append_inj' same (quoted_length one other)
    exact ⟨fronts, congrArg some (Subtype.ext (by simpa [quoted] using digits))⟩
  | none, some _ | some _, none => simp at alike

/-- The hashed text can be read in only one way. -/
theorem hashed_injective {start start' : Bytes} {head head' : Head} (level : head.seq = head'.seq)
    (alike : head.hash.isSome = head'.hash.isSome) (same : hashed start head = hashed start' head') :
    start = start' ∧ head = head' := by
  simp only [hashed, level] at same
  obtain ⟨starts, hashes⟩ := quoted_injective alike same
  exact ⟨by simpa using starts, by cases head; cases head'; simp_all⟩

theorem walks_agree {H : Hash} {last : Head} : ∀ {lines lines' : List Bytes} {head head' : Head},
    head.seq = head'.seq → head.hash.isSome = head'.hash.isSome →
    walk H head lines = some last → walk H head' lines' = some last →
    (head = head' ∧ lines = lines') ∨ Collide H (inputs H head lines) (inputs H head' lines')
  | [], [], _, _, _, _, walked, walked' => by simp_all [walk]
  | [], _ :: _, _, _, level, _, walked, walked' | _ :: _, [], _, _, level, _, walked, walked' => by
    have := walk_seq walked
    have := walk_seq walked'
    simp only [List.length_cons, List.length_nil] at *
    omega
  | line :: rest, line' :: rest', head, head', level, alike, walked, walked' => by
    simp only [walk, Option.ite_none_right_eq_some, follows, decide_eq_true_eq] at walked walked'
    rcases walks_agree (by simp [Head.after, level]) (by simp [Head.after]) walked.2 walked'.2 with
      ⟨heads, rests⟩ | ⟨one, mem, other, mem', collision⟩
    · by_cases same : hashed (startOf head line) head = hashed (startOf head' line') head'
      · obtain ⟨starts, rfl⟩ := hashed_injective level alike same
        exact .inl ⟨rfl, by rw [walked.1, walked'.1, starts, rests]⟩
      · simp only [Head.after, Head.mk.injEq, Option.some.injEq] at heads
        exact .inr ⟨_, .head _, _, .head _, same, heads.2⟩
    · exact .inr ⟨one, .tail _ mem, other, .tail _ mem', collision⟩

/-- Two chains that pass with the same anchor are equal up to it, or their own lines exhibit a collision. -/
theorem anchor_pins_the_chain {H : Hash} {lines lines' : List Bytes} {anchor : Head}
    (passed : passes H lines anchor) (passed' : passes H lines' anchor) :
    lines.take anchor.seq = lines'.take anchor.seq ∨
      Collide H (inputs H .empty (lines.take anchor.seq)) (inputs H .empty (lines'.take anchor.seq)) := by
  simp only [passes, Bool.and_eq_true, decide_eq_true_eq] at passed passed'
  exact (walks_agree rfl rfl passed.2 passed'.2).imp And.right id

/-- A chain that was cut before an anchor does not pass with it. -/
theorem anchor_catches_a_cut {H : Hash} {lines : List Bytes} {anchor : Head} (passed : passes H lines anchor) :
    anchor.seq ≤ lines.length := by
  simp only [passes, Bool.and_eq_true, decide_eq_true_eq] at passed
  have := walk_seq passed.2
  simp only [Head.empty, List.length_take] at this
  omega

end Tapstone
