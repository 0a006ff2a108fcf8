package main

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"runtime"

	"github.com/dustin/go-humanize"

	"github.com/bucketshift/bucketshift/internal/testkit/localpg"
)

// cores are some of the machine's. Work that is given none runs wherever it would have.
type cores []int

// run does work on these cores. A process that it starts stays on them, but a goroutine does not.
func (c cores) run(work func() error) error {
	if c == nil {
		return work()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	before := allowedCores()
	if err := c.pinThread(); err != nil {
		return err
	}
	return errors.Join(work(), before.pinThread())
}

// measurePinned is measureHeld as if the source and its writers had a machine to themselves. It starts servers of its own to pin them.
func measurePinned(ctx context.Context, l *lab, out *section) (err error) {
	all := allowedCores()
	if len(all) < 2 {
		return nil
	}
	own := l.forFreshSites()
	out.Method = fmt.Sprintf("The narrow table, fresh each time. 16 writers update %s rows flat out for %s, while a move is held in sync. "+
		"The source and the writers share one core, and the target and whatever applies the changes have the rest.", humanize.Comma(l.SmallRows), own.Window/2)
	own.local, own.env, own.moverCores = true, localpg.Environ(), all[1:]
	for i, where := range []cores{all[:1], own.moverCores} {
		var server *localpg.Server
		err := where.run(func() (err error) {
			server, err = localpg.Start(ctx, localpg.Options{Settings: serverSettings})
			return err
		})
		if err != nil {
			return err
		}
		defer server.Remove() //nolint:errcheck // localpg.Cleanup tries again, and reports it
		if own.servers[i], err = url.Parse(server.URL("postgres")); err != nil {
			return err
		}
	}
	// Otherwise the runtime would follow the pinning, and the trigger design's goroutines would take turns with the writers.
	runtime.GOMAXPROCS(len(all))
	defer runtime.SetDefaultGOMAXPROCS()
	defer func() { err = errors.Join(err, all.pinProcess()) }()
	if err := all[:1].pinProcess(); err != nil {
		return err
	}
	const atRest contender = "bucketshift, with no move"
	return out.inTurns(l.Rounds, []contender{ours, triggers, atRest}, func(who contender) error {
		if who != atRest {
			return own.whileInSync(ctx, who, out)
		}
		return own.withDesign(ctx, ours, l.SmallRows, func(ctx context.Context, s *site, d design) error {
			return s.flatOut(ctx, d.write, who, s.checkOwners, out)
		})
	})
}
