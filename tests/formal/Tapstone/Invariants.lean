import Tapstone.Anchors
import Tapstone.Ledger

/-! The four invariants of PROVENANCE. -/
namespace Tapstone

/-- What is hashed does not depend on the hash that a line states, and the line passes with only one. -/
theorem self_hash_exclusion (H : Hash) (previous : Head) (start : Bytes) (stated : Digest) :
    previous.after H (start ++ ending previous stated) = ⟨previous.seq + 1, some (H (hashed start previous))⟩ ∧
      (follows H previous (start ++ ending previous stated) ↔ stated = H (hashed start previous)) := by
  refine ⟨by simp [Head.after, startOf_line], ?_⟩
  simp only [follows, link, startOf_line, decide_eq_true_eq, List.append_cancel_left_eq]
  refine ⟨fun same => ?_, fun same => by rw [← same]⟩
  simp only [ending, List.append_cancel_right_eq] at same
  exact Option.some.inj (quoted_injective (by simp) same).2

theorem act_extends (H : Hash) (ledger : Ledger) (action : Action) : ledger.lines <+: (ledger.act H action).lines := by
  cases action <;> simp [Ledger.act, Ledger.append]

theorem act_sound {H : Hash} {ledger : Ledger} (sound : ledger.Sound H) (action : Action) :
    (ledger.act H action).Sound H := by
  unfold Ledger.Sound at *
  cases action <;> simp [Ledger.act, Ledger.append, walk_append, sound, walk, follows_link]

theorem run_extends (H : Hash) (ledger : Ledger) (actions : List Action) :
    ledger.lines <+: (ledger.run H actions).lines := by
  induction actions generalizing ledger with
  | nil => exact List.prefix_refl _
  | cons action rest ih => exact (act_extends H ledger action).trans (ih _)

theorem run_sound {H : Hash} {ledger : Ledger} (sound : ledger.Sound H) (actions : List Action) :
    (ledger.run H actions).Sound H := by
  induction actions generalizing ledger with
  | nil => exact sound
  | cons action rest ih => exact ih (act_sound sound action)

/-- Whatever is done to a ledger, its lines stay, and it still passes with the anchor that it had. -/
theorem append_only {H : Hash} {ledger : Ledger} (sound : ledger.Sound H) (actions : List Action) :
    ledger.lines <+: (ledger.run H actions).lines ∧ passes H (ledger.run H actions).lines ledger.head := by
  refine ⟨run_extends H ledger actions, ?_⟩
  obtain ⟨added, extended⟩ := run_extends H ledger actions
  have length : ledger.head.seq = ledger.lines.length := by simpa [Head.empty] using walk_seq sound
  have later := run_sound sound actions
  unfold Ledger.Sound at sound later
  simp only [passes, later, Option.isSome_some, Bool.true_and, decide_eq_true_eq]
  simp [← extended, length, sound]

/-- No action changes the class of an event. -/
theorem no_promotion (H : Hash) (ledger : Ledger) (actions : List Action) {n : Nat} (exists_ : n < ledger.lines.length) :
    (ledger.run H actions).lines[n]?.map classesOf = ledger.lines[n]?.map classesOf := by
  obtain ⟨added, extended⟩ := run_extends H ledger actions
  rw [← extended, List.getElem?_append_left exists_]

/-- Nor does a rewrite that still passes with a later anchor, short of a collision. -/
theorem no_promotion_by_rewriting {H : Hash} {lines lines' : List Bytes} {anchor : Head}
    (passed : passes H lines anchor) (passed' : passes H lines' anchor) {n : Nat} (covered : n < anchor.seq) :
    lines[n]?.map classesOf = lines'[n]?.map classesOf ∨
      Collide H (inputs H .empty (lines.take anchor.seq)) (inputs H .empty (lines'.take anchor.seq)) := by
  refine (anchor_pins_the_chain passed passed').imp (fun same => ?_) id
  have := congrArg (·[n]?) same
  simp only [List.getElem?_take_of_lt covered] at this
  rw [this]

/-- A history ends in the same ledger with its views as without them. -/
theorem presentation_changes_nothing (H : Hash) (ledger : Ledger) (actions : List Action) :
    ledger.run H (actions.filter (!·.presents)) = ledger.run H actions := by
  induction actions generalizing ledger with
  | nil => rfl
  | cons action rest ih => cases action <;> exact ih _

end Tapstone
