import Tapstone.Chain

/-! SHA-256 (FIPS 180-4), so that the model can be run on real lines. No theorem depends on it. -/
namespace Tapstone.Sha256

def primes : List Nat := (List.range 312).filter fun n => n > 1 && (List.range n).all fun d => d < 2 || n % d != 0

/-- The first 32 bits of the fraction of a root of `n`, found bit by bit. -/
def fraction (degree n : Nat) : UInt32 :=
  let improve root bit := if (root + 2 ^ bit) ^ degree ≤ n * 2 ^ (32 * degree) then root + 2 ^ bit else root
  .ofNat ((List.range 40).reverse.foldl improve 0)

def initial : Array UInt32 := ((primes.take 8).map (fraction 2)).toArray

def constants : Array UInt32 := (primes.map (fraction 3)).toArray

def rotate (word bits : UInt32) : UInt32 := word >>> bits ||| word <<< (32 - bits)

def schedule (message : Array UInt8) (offset : Nat) : Array UInt32 := Id.run do
  let mut words : Array UInt32 := #[]
  for n in [0:16] do
    words := words.push ((List.range 4).foldl (fun word k => word <<< 8 ||| message[offset + 4 * n + k]!.toUInt32) 0)
  for n in [16:64] do
    let (early, late) := (words[n - 15]!, words[n - 2]!)
    let s0 := rotate early 7 ^^^ rotate early 18 ^^^ early >>> 3
    let s1 := rotate late 17 ^^^ rotate late 19 ^^^ late >>> 10
    words := words.push (words[n - 16]! + s0 + words[n - 7]! + s1)
  return words

def round (state : Array UInt32) (input : UInt32) : Array UInt32 :=
  match state with
  | #[a, b, c, d, e, f, g, h] =>
    let t1 := h + (rotate e 6 ^^^ rotate e 11 ^^^ rotate e 25) + ((e &&& f) ^^^ (~~~e &&& g)) + input
    let t2 := (rotate a 2 ^^^ rotate a 13 ^^^ rotate a 22) + ((a &&& b) ^^^ (a &&& c) ^^^ (b &&& c))
    #[t1 + t2, a, b, c, d + t1, e, f, g]
  | _ => state

def words (bytes : Bytes) : Array UInt32 :=
  let length := (List.range 8).reverse.map fun n => UInt8.ofNat ((8 * bytes.length) >>> (8 * n))
  let message := (bytes ++ [0x80] ++ List.replicate ((119 - bytes.length % 64) % 64) 0 ++ length).toArray
  let block state n :=
    let inputs := Array.zipWith (· + ·) constants (schedule message (64 * n))
    Array.zipWith (· + ·) state (inputs.foldl round state)
  (List.range (message.size / 64)).foldl block initial

def hash : Hash := fun bytes =>
  let state := words bytes
  let digit n := (Nat.digitChar ((state[n / 8]!.toNat >>> (28 - 4 * (n % 8))) % 16)).toUInt8
  ⟨(List.range 64).map digit, by simp⟩

end Tapstone.Sha256
