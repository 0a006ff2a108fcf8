package discover

import (
	"context"
	"fmt"
	"slices"

	"github.com/bucketshift/bucketshift/internal/schema"
	"github.com/bucketshift/bucketshift/internal/seq"
)

// ActiveStorage's attachments get rows of these types with the first thumbnail or preview.
var activeStorageTypes = []string{"ActiveStorage::Blob", "ActiveStorage::VariantRecord"}

// placeOwned places the tables whose rows belong to the moving rows that refer to them, and then those that follow them.
func (s *survey) placeOwned(ctx context.Context) {
	var owners []*schema.Table
	for _, t := range s.tables {
		keys := seq.Filter(t.ReferencedBy, func(fk *schema.ForeignKey) bool { return s.moves(fk.Child.Root()) })
		isBlobs := t.Name.Object == "active_storage_blobs"
		// cleanup deletes such rows, so a sample is not evidence enough: a unique index must say that each has one owner.
		if s.placed(t) || s.ofPeople(t) || len(keys) == 0 || !isBlobs && slices.ContainsFunc(keys, mayRepeat) {
			continue
		}
		var names []string
		for _, fk := range keys {
			if owner := fk.Child.Root(); !slices.Contains(names, owner.ConfigName()) {
				names, owners = append(names, owner.ConfigName()), append(owners, owner)
			}
		}
		s.rules[t] = rule{schema.Moving, "owned_by = " + values(names), !isBlobs, fmt.Sprintf("each row belongs to the row of %s that refers to it", keys[0].Child.Root())}
	}
	if owners == nil {
		return
	}
	s.placeFollowers(ctx)
	for _, t := range owners {
		if t.Name.Object == "active_storage_attachments" && s.bucket.columns[t] == nil && t.Follows == nil {
			s.byType(ctx, t, false, activeStorageTypes...)
		}
	}
}

// mayRepeat reports whether several rows may refer to one parent by this key.
func mayRepeat(fk *schema.ForeignKey) bool {
	return !slices.ContainsFunc(fk.Child.Indexes, func(index schema.Index) bool { return slices.Equal(index.Columns, fk.Columns) })
}
