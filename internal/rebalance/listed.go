package rebalance

// Listed treats a list of moves as a saved plan, with one line for each.
func Listed(moves []Move) *File {
	f := &File{path: "the plan"}
	for i, m := range moves {
		f.lines = append(f.lines, line{m, i + 1})
	}
	return f
}
