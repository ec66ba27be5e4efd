import Tapstone.Watermark

/-! After a crash at any step, recovery leaves every exchange ended or inside a gap. -/
namespace Tapstone

variable {begun : List Exchange} {clock : Nat}

theorem Truthful.drop : ∀ (lost : Nat) {lines}, Truthful begun clock lines → Truthful begun clock (lines.drop lost)
  | 0, _, truthful => truthful
  | _ + 1, [], _ => trivial
  | lost + 1, _ :: _, truthful => truthful.1.drop lost

theorem entries_committed (endsCommit : Nat → Bool) (lines : List Line) :
    entries (committed endsCommit lines) = entries lines := by
  induction lines <;> simp_all [committed, entries]

theorem Truthful.committed (endsCommit : Nat → Bool) :
    ∀ {lines}, Truthful begun clock lines → Truthful begun clock (committed endsCommit lines)
  | [], _ => trivial
  | line :: older, ⟨truthful, newest⟩ => by
    refine ⟨truthful.committed endsCommit, fun mark stated => ?_⟩
    have same := entries_committed endsCommit (line :: older)
    simp only [Tapstone.committed] at same
    exact same ▸ newest mark (Option.ite_none_right_eq_some.1 stated).2

theorem Truthful.abandon {lines : List Line} (truthful : Truthful begun clock lines) :
    ∀ serials, Truthful begun clock (abandon serials lines)
  | [] => truthful
  | _ :: rest => ⟨truthful.abandon rest, nofun⟩

theorem Truthful.covers {exchange : Exchange} (mem : exchange ∈ begun) :
    ∀ {lines}, Truthful begun clock lines → exchange.began < lastWatermark lines → Covered (entries lines) exchange
  | [], _, before => nomatch before
  | ⟨_, none⟩ :: _, ⟨older, _⟩, before => (older.covers mem before).mono (List.subset_cons_self ..)
  | ⟨_, some mark⟩ :: _, ⟨_, newest⟩, before => (newest mark rfl).2 exchange mem before

theorem recover_keeps (now : Nat) (lines : List Line) : entries lines ⊆ entries (recover now lines) := by
  intro entry mem
  simp only [recover, abandon, entries, List.map_cons, List.map_append]
  exact .tail _ (List.mem_append_right _ mem)

theorem recover_ends {now serial : Nat} {ends : Bool} {lines : List Line} (mem : .event serial ends ∈ entries lines) :
    .event serial true ∈ entries (recover now lines) := by
  by_cases ended : .event serial true ∈ entries lines
  · exact recover_keeps now lines ended
  · have unended : serial ∈ unended lines := by
      simp only [unended, List.mem_filter, List.mem_eraseDups, List.mem_filterMap]
      exact ⟨⟨_, mem, rfl⟩, by simpa using ended⟩
    simp [recover, abandon, entries, unended]

/--
Whatever the `steps`, however many of the newest lines are `lost`, wherever commits ended, and whichever exchanges
earlier recoveries `abandoned` before they crashed in turn: every exchange that began is ended or lies in a gap.
-/
theorem every_exchange_is_accounted_for (steps : List Step) (lost : Nat) (endsCommit : Nat → Bool)
    (abandoned : List Nat) (now : Nat) (later : (Recorder.run steps).clock ≤ now) :
    let ledger := entries (recover now (abandon abandoned ((Recorder.run steps).crash lost endsCommit)))
    ∀ exchange ∈ (Recorder.run steps).begun, Ended ledger exchange ∨ InGap ledger exchange := by
  intro ledger exchange mem
  have holds := invariant steps
  have truthful := ((holds.truthful.drop lost).committed endsCommit).abandon abandoned
  by_cases before : exchange.began < lastWatermark (abandon abandoned ((Recorder.run steps).crash lost endsCommit))
  · rcases truthful.covers mem before with ⟨_, hasLine⟩ | ⟨first, last, gap, within⟩
    · exact .inl (recover_ends hasLine)
    · exact .inr ⟨first, last, recover_keeps _ _ gap, within⟩
  · have := holds.orderly.begun exchange mem
    exact .inr ⟨_, now, .head _, by omega, by omega⟩

/-- A gap over the whole run would satisfy the theorem above. With nothing pending, the watermark is up to date. -/
theorem the_watermark_keeps_up {accounts : Accounts} (written : accounts.unwritten = [])
    (declared : accounts.undeclared = none) : accounts.watermark = accounts.seenUntil := by
  simp [Accounts.watermark, written, declared, earliest]

end Tapstone
