// Checks tapstone's checkpoints and proofs with Go's sumdb packages.
//
//	tlog KEY ledger CHECKPOINT LINES    the checkpoint's root is that of the first lines of a file
//	tlog KEY include PROOF LINE
//	tlog KEY extend PROOF OLDER
package main

import (
	"bytes"
	"fmt"
	"log"
	"os"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func open(signed []byte) (tree tlog.Tree) {
	verifier := must(note.NewVerifier(os.Args[1]))
	var root string
	must(fmt.Sscanf(must(note.Open(signed, note.VerifierList(verifier))).Text, verifier.Name()+"\n%d\n%s\n", &tree.N, &root))
	tree.Hash = must(tlog.ParseHash(root))
	return tree
}

func readProof(file []byte, start string) (number int64, path []tlog.Hash, tree tlog.Tree) {
	proof, signed, _ := bytes.Cut(file, []byte("\n\n"))
	must(fmt.Sscanf(string(proof), start+"%d", &number))
	for _, line := range strings.Split(string(proof), "\n")[strings.Count(start, "\n")+1:] {
		path = append(path, must(tlog.ParseHash(line)))
	}
	return number, path, open(signed)
}

type hashes []tlog.Hash

func (stored hashes) ReadHashes(indexes []int64) (found []tlog.Hash, err error) {
	for _, index := range indexes {
		found = append(found, stored[index])
	}
	return found, nil
}

func main() {
	first, second := must(os.ReadFile(os.Args[3])), must(os.ReadFile(os.Args[4]))
	switch os.Args[2] {
	case "ledger":
		tree, stored := open(first), hashes{}
		for n, line := range bytes.SplitAfter(second, []byte("\n"))[:tree.N] {
			stored = append(stored, must(tlog.StoredHashes(int64(n), line, stored))...)
		}
		if must(tlog.TreeHash(tree.N, stored)) != tree.Hash {
			log.Fatal("the lines have another root")
		}
	case "include":
		index, path, tree := readProof(first, "c2sp.org/tlog-proof@v1\nindex ")
		check(tlog.CheckRecord(path, tree.N, tree.Hash, index, tlog.RecordHash(second)))
	case "extend":
		size, path, tree := readProof(first, "old ")
		check(tlog.CheckTree(path, tree.N, tree.Hash, size, open(second).Hash))
	default:
		log.Fatal("no such check")
	}
}
