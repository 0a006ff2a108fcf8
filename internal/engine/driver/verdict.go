package driver

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/cluster/catalog"
	"github.com/bucketshift/bucketshift/internal/engine/monitor"
	"github.com/bucketshift/bucketshift/internal/engine/replica"
	"github.com/bucketshift/bucketshift/internal/refusal"
	"github.com/bucketshift/bucketshift/verify"
)

// A refusal shows so many keys.
const keysShown = 5

// verdict is why a report blocks a bucket's cutover.
type verdict struct {
	status   refusal.Status
	headline string
	keys     []string
	remedy   string
	option   refusal.Option
	controls []refusal.Part // that the remedy names
}

func (v *verdict) refusal() *refusal.Refusal {
	if v == nil {
		return nil
	}
	r := refusal.New(v.status, "%s:\n  %s", v.headline, strings.Join(v.keys, "\n  ")).Then("%s", v.remedy).Offering(v.option)
	r.Advice = refusal.Advise(r.Remedy, v.controls...)
	return r
}

// Verdict refuses the cutover for what a report lists, or returns nil.
func Verdict(move catalog.Move, report verify.Report) *refusal.Refusal {
	return judge(move, report).refusal()
}

func judge(move catalog.Move, report verify.Report) *verdict {
	if len(report.Differences) == 0 {
		return nil
	}
	list := func(wanted func(verify.Difference) bool) (keys []string) {
		for _, d := range report.Differences {
			if len(keys) < keysShown && wanted(d) && d.Blocks(func(bucket string) bool { return bucket == move.Bucket }) {
				keys = append(keys, refusal.Printable(d.String()))
			}
		}
		return keys
	}
	fill := strings.NewReplacer("BUCKET", refusal.Arg(move.Bucket), "SOURCE", move.Source, "TARGET", move.Target).Replace
	if keys := list(verify.Difference.Repairable); keys != nil {
		remedy := "bucketshift verify BUCKET lists the keys; bucketshift verify BUCKET --repair copies them again, and deletes a row that only TARGET has, so save that row first"
		if move.CopyKept {
			remedy = "copy to the owner any write that only TARGET has, then run: bucketshift cleanup BUCKET --now --force"
		} else if move.CutOver() {
			remedy = "writes that TARGET has taken since the cutover show here too, and need nothing. If bucketshift cleanup BUCKET says that the old copy may hold a write, " +
				"compare these rows on SOURCE and TARGET, copy to TARGET any write that only SOURCE has, then run: bucketshift cleanup BUCKET --now --force"
		}
		return &verdict{refusal.Differ, fill("the copies of bucket BUCKET differ"), keys, fill(remedy), "", []refusal.Part{
			refusal.Command(refusal.Verify, "verify %s", refusal.Arg(move.Bucket)), repairCommand(move),
			refusal.Run(refusal.ForceCleanup, "cleanup %s --now --force", refusal.Arg(move.Bucket)),
		}}
	}
	if keys := list(func(d verify.Difference) bool { return d.Problem == verify.Miscomputed }); keys != nil {
		return &verdict{refusal.Differ, fill("bucket BUCKET would have other values on TARGET"), keys,
			fill("define that column, and the functions that it calls, alike on SOURCE and TARGET"), "", nil}
	}
	if keys := list(func(d verify.Difference) bool { return d.Problem != verify.Drifted }); keys != nil {
		return &verdict{refusal.Refused, fill("bucket BUCKET would break constraints on TARGET"), keys,
			fill("correct those rows, or add the ones they refer to on TARGET. For each table's own remedy, run: bucketshift check BUCKET --to TARGET"), "", nil}
	}
	if keys := list(func(verify.Difference) bool { return !move.Options.AllowSharedDrift }); keys != nil {
		return &verdict{refusal.Refused, fill("bucket BUCKET refers to shared rows that may be something else on TARGET"), keys,
			fill("make them equal; or, if they stand for the same things, add --allow-shared-drift. For the columns that differ, run: bucketshift check BUCKET --to TARGET"),
			refusal.AllowSharedDrift, []refusal.Part{refusal.Flag(refusal.AllowSharedDrift)}}
	}
	return nil
}

// blocked has the refusals of those of the moves that a report blocks.
func blocked(all members, report verify.Report) refusal.ByBucket {
	causes := refusal.ByBucket{}
	for _, m := range all {
		if r := Verdict(m, report); r != nil && staying(m) {
			causes[m.Bucket] = r
		}
	}
	return causes
}

// showBlockers tells status what would refuse a cutover, before anyone asks for one.
func showBlockers(meter *monitor.Meter, all members, report verify.Report) {
	meter.Update(func(p *monitor.Progress) { p.Mismatches = len(report.Differences) })
	buckets := slices.Sorted(maps.Keys(blocked(all, report)))
	if len(buckets) == 0 {
		meter.EndWait(monitor.ForRepair)
		return
	}
	first := judge(all.among(buckets[:1])[0], report)
	obstacle := first.headline + ": " + first.keys[0]
	if len(buckets) > 1 {
		obstacle += fmt.Sprintf(" (and %d more buckets)", len(buckets)-1)
	}
	meter.Block(obstacle, monitor.Remedy(first.remedy), first.option, first.controls...)
}

// needsComparing reports whether ranges are unproven, and some bucket could be cut over if they were not.
func needsComparing(proof replica.Proof, all members) bool {
	return !proof.Complete && all.any(func(m catalog.Move) bool { return staying(m) && judge(m, proof.Report) == nil })
}

// checkReportRoom returns an error if a comparison has ended early because its report was full, and would do so again.
func checkReportRoom(proof replica.Proof, all members) error {
	if proof.Keys.Differing+proof.Keys.Drifted < verify.MaxListed {
		return nil
	}
	if causes := blocked(all, proof.Report); len(causes) > 0 {
		return causes
	}
	// The keys may be those of a bucket that is leaving the group, and the next attempt is then rid of them.
	if proof.Keys.Differing < verify.MaxListed || len(all.where(staying)) < len(all) {
		return nil
	}
	return refusal.New(refusal.Differ, "at least %d keys differ between the copies", verify.MaxListed).
		Then("%s copies them again, and deletes a row that only %s has, so save that row first", repairCommand(all.head()), all.head().Target)
}

func repairCommand(m catalog.Move) refusal.Part {
	return refusal.Command(refusal.Repair, "verify %s --repair", refusal.Arg(m.Bucket))
}
