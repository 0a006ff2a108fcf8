package survey

import (
	"slices"

	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/internal/schema"
)

// findUnidentified suspends each table that has yet to get its replica identity on either shard, since publishing it
// would make its UPDATEs fail.
func (s *Survey) findUnidentified() {
	for _, t := range s.Layout.Moving {
		ours, theirs := t.Unidentified(), t.OnTarget.Unidentified()
		if lacking := slices.Concat(ours, theirs); len(lacking) > 0 {
			cause := refusal.New(refusal.Refused, "%s does not have its replica identity yet", lacking[0]).Then("wait, since the move sets it")
			if s.Layout.Blame(t, cause); len(theirs) > 0 {
				s.Theirs.Blame(t.OnTarget, cause)
			}
			s.Unidentified = [2][]*schema.Table{append(s.Unidentified[0], ours...), append(s.Unidentified[1], theirs...)}
		}
	}
}

// NeedsIdentities reports whether the move can and must set replica identities before it goes on.
func (s *Survey) NeedsIdentities() bool {
	return len(s.Unidentified[0])+len(s.Unidentified[1]) > 0 && !s.Impossible
}
