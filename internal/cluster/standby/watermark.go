package standby

import (
	"context"
	"sync"
	"sync/atomic"
)

// Watermark is a condition in SQL. A standby meets it once it has replayed all that the primary had committed when the watermark was made.
type Watermark string

// WatermarkFunc makes a watermark on the primary. A Reader makes one at a time.
type WatermarkFunc func(ctx context.Context) (Watermark, error)

// watermarks lets reads that ask at once share a watermark, so the primary commits fewer.
type watermarks struct {
	make  WatermarkFunc
	begun atomic.Int64

	mu     sync.Mutex
	number int64 // of the latest
	latest Watermark
}

// next returns a watermark that was begun after the call.
func (m *watermarks) next(ctx context.Context) (Watermark, error) {
	before := m.begun.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.number > before {
		return m.latest, nil
	}
	number := m.begun.Add(1)
	watermark, err := m.make(ctx)
	if err == nil {
		m.number, m.latest = number, watermark
	}
	return watermark, err
}
