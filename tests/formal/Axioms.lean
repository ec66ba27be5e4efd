import Lean.Elab.Command
import Tapstone

/-! Prints each theorem of the model with the axioms that it rests on. A `sorry` would show as `sorryAx`. -/
open Lean

run_cmd do
  for (name, constant) in (← getEnv).constants.map₁ do
    if constant matches .thmInfo _ && name.getRoot == `Tapstone && (← findDeclarationRanges? name).isSome then
      IO.println s!"{name}: {" ".intercalate ((← collectAxioms name).toList.map toString)}"
