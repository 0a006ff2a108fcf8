package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize"
)

const (
	peakMemory   = "peak memory"
	peakRetained = "peak WAL retained by the slot"
	wholeMove    = "whole move"

	hugeTransaction contender = "one huge transaction"
)

func ofRows(rows int64) contender { return contender(humanize.Comma(rows) + " rows") }

// measureScale moves idle buckets of growing size with the binary.
func measureScale(ctx context.Context, l *lab, out *section) error {
	out.Method = "The binary moves an idle bucket to an empty target. The sizes take turns."
	sizes := slices.Compact([]int64{l.SmallRows, l.LargeRows / 100, l.LargeRows / 10, l.LargeRows})
	for _, rows := range slices.Repeat(sizes, (l.Rounds+1)/2) { // fewer rounds, since one takes minutes
		if rows < l.SmallRows {
			continue
		}
		err := l.withSite(ctx, rows, func(ctx context.Context, s *site) error {
			var move window
			var retained float64
			o := &shipped{site: s}
			if err := inOrder(ctx, s.settle, move.during(s.watchingSlots(&retained, o.move)), s.checkOwner); err != nil {
				return err
			}
			out.add(wholeMove, "s", ofRows(rows), move.to.Sub(move.from).Seconds())
			out.addMemory(ofRows(rows), o.peak, retained)
			return nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *section) addMemory(who contender, peak int64, retained float64) {
	if peak > 0 {
		s.add(peakMemory, "MB", who, float64(peak)/megabyte)
	}
	s.add(peakRetained, "MB", who, retained/megabyte)
}

// measureHugeTransaction sends one transaction through a held move.
func measureHugeTransaction(ctx context.Context, l *lab, out *section) error {
	rows := l.TransactionBytes / 1024
	out.Method = fmt.Sprintf("While a move is held, one transaction inserts %s: %s rows of 1 kB. Then the move is cut over. Once.",
		humanize.IBytes(uint64(l.TransactionBytes)), humanize.Comma(rows))
	return l.withSite(ctx, l.SmallRows, func(ctx context.Context, s *site) error {
		o := &shipped{site: s}
		defer func() { o.held.abandon() }()
		insert := statement(s.source().db, fmt.Sprintf(`
			SELECT bucketshift.enter('1');
			INSERT INTO items (tenant_id, id, payload) SELECT 1, id, repeat(md5(id::text), 32) FROM generate_series(%d, %d) id`, s.rows+1, s.rows+rows))
		var retained float64
		err := inOrder(ctx, o.start, o.ready, s.watchingSlots(&retained, func(ctx context.Context) error {
			return inOrder(ctx, insert, s.openLedger, o.cutOver)
		}), s.checkOwner)
		if err == nil {
			out.addMemory(hugeTransaction, o.peak, retained)
		}
		return err
	})
}
