package catalog

import "context"

// SpareWriters takes ThrottleWriters back, which Tune cannot: it only adds options.
func (c *Catalog) SpareWriters(ctx context.Context, id int64) (Move, error) {
	return c.update(ctx, id, "writers are no longer throttled", "options = options - 'throttle_writers' WHERE options ? 'throttle_writers'")
}
