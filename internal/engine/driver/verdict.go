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
	remedy   refusal.Advice
	option   refusal.Option
}

func (v *verdict) refusal() *refusal.Refusal {
	if v == nil {
		return nil
	}
	return refusal.New(v.status, "%s:\n  %s", v.headline, strings.Join(v.keys, "\n  ")).Then("%s", v.remedy).Offering(v.option)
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
	bucket, source, target := refusal.Arg(move.Bucket), move.Source, move.Target
	if keys := list(verify.Difference.Repairable); keys != nil {
		return &verdict{refusal.Differ, "the copies of bucket " + bucket + " differ", keys, differenceRemedy(move), ""}
	}
	if keys := list(func(d verify.Difference) bool { return d.Problem == verify.Miscomputed }); keys != nil {
		return &verdict{refusal.Differ, "bucket " + bucket + " would have other values on " + target, keys,
			refusal.Advise("define that column, and the functions that it calls, alike on %s and %s", source, target), ""}
	}
	check := "run: bucketshift check " + bucket + " --to " + target
	if keys := list(func(d verify.Difference) bool { return d.Problem != verify.Drifted }); keys != nil {
		return &verdict{refusal.Refused, "bucket " + bucket + " would break constraints on " + target, keys,
			refusal.Advise("correct those rows, or add the ones they refer to on %s. For each table's own remedy, %s", target, check), ""}
	}
	if keys := list(func(verify.Difference) bool { return !move.Options.AllowSharedDrift }); keys != nil {
		return &verdict{refusal.Refused, "bucket " + bucket + " refers to shared rows that may be something else on " + target, keys,
			refusal.Advise("make them equal; or, if they stand for the same things, add %s. For the columns that differ, %s",
				refusal.Flag(refusal.AllowSharedDrift), check), refusal.AllowSharedDrift}
	}
	return nil
}

// differenceRemedy says what to do about rows that differ, which depends on the shard that owns them now.
func differenceRemedy(m catalog.Move) refusal.Advice {
	bucket := refusal.Arg(m.Bucket)
	cleanup := refusal.Run(refusal.ForceCleanup, "cleanup %s --now --force", bucket)
	switch {
	case m.CopyKept:
		return refusal.Advise("copy to the owner any write that only %s has, then %s", m.Target, cleanup)
	case m.CutOver():
		return refusal.Advise("writes that %[1]s has taken since the cutover show here too, and need nothing. "+
			"If bucketshift cleanup %[3]s says that the old copy may hold a write, "+
			"compare these rows on %[2]s and %[1]s, copy to %[1]s any write that only %[2]s has, then %[4]s", m.Target, m.Source, bucket, cleanup)
	}
	return refusal.Advise("%s lists the keys; %s copies them again, and deletes a row that only %s has, so save that row first",
		refusal.Command(refusal.Verify, "verify %s", bucket), repairCommand(m), m.Target)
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
	meter.Block(obstacle, first.remedy)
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
