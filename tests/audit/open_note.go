// Prints the text of the signed note on standard input, if the verifier key in the first argument signed it.
package main

import (
	"fmt"
	"io"
	"log"
	"os"

	"golang.org/x/mod/sumdb/note"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	verifier := must(note.NewVerifier(os.Args[1]))
	fmt.Print(must(note.Open(must(io.ReadAll(os.Stdin)), note.VerifierList(verifier))).Text)
}
