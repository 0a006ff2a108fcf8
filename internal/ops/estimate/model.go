package estimate

import (
	"math"
	"time"

	"github.com/bucketshift/bucketshift/fence"
	"github.com/bucketshift/bucketshift/internal/engine/copier"
)

// What a move's work costs on the benchmark's machine, where probeSQL takes referenceProbe. The benchmark's section
// "estimate" shows when a change to the engine has left these behind.
const (
	referenceProbe = 1500 * time.Microsecond

	// Seconds of work.
	perMove        = 0.25
	perRelation    = 1.5e-3 // a table, a partition or an index
	perCreation    = 1e-3   // of a relation that the target lacks
	perBucket      = 0.5e-3
	perComparison  = 0.4e-6 // of a row
	perRow         = 0.3e-6 // that is copied
	perByte        = 3e-9
	perToastedByte = 9e-9 // more, for the try to compress it and the rows of its chunks
	perSavedByte   = 8e-9 // that the target's compression takes out again
	perEntry       = 0.6e-6
	perBuiltEntry  = 0.3e-6
	perOtherByte   = 80e-9 // of an index that is no B-tree
	perChange      = 30e-6 // a row that the stream brings, or that differs in an old copy
	perExtraWorker = 0.15  // the gain in speed, up to maxSpeedup. How many cores are free is not known
	maxSpeedup     = 1.8

	// Round trips, one after another.
	tripsPerMove    = 115
	tripsIfWritten  = 40
	tripsPerWave    = 20
	tripsPerChunk   = 8
	tripsPerTable   = 3 // that has copier.RowsPerBundle rows. Smaller ones share theirs
	tripsPerPause   = 5
	tripsIfPauseHas = 1.3 // changes to apply

	// Seconds of the pause.
	pausePerWave   = 3e-3
	pausePerTable  = 50e-6
	pauseIfWritten = 120e-6 // more for each table
	pausePerBucket = 50e-6
	pausePerRate   = 4e-6 // for each changed row a second

	// Bytes of WAL.
	walPerMove     = 100e3 // guards, receipts and checkpoints
	walPerTable    = 1e3
	walPerCreation = 14e3
	walPerChange   = 200 // its pending key, and the old row's deletion
	walOfOther     = 3   // times the growth of an index that is no B-tree
)

// The catalog times a move from its driver's start. The checks before that are this part of the work that does not depend on rows.
const checksShare = 0.25

// How PostgreSQL stores and logs.
const (
	pageBytes       = 8192
	freeSpaceMap    = 3 * pageBytes
	rowOverhead     = 32 // a header, a line pointer and padding
	toastOverhead   = 0.1
	entryHeader     = 8
	linePointer     = 4
	orderedFill     = 0.9
	randomFill      = 0.7
	unknownEntry    = 40
	rowRecord       = 10 // in COPY's record for a page of rows
	entryRecord     = 54
	compressedImage = 0.5
	// A checkpoint begins after about this part of max_wal_size.
	checkpointAt = 0.53
)

// Estimate is what a move would cost.
type Estimate struct {
	Rows      int64   `json:"rows"`
	DiskBytes int64   `json:"disk_bytes"` // on the target, with indexes and TOAST
	WALBytes  int64   `json:"wal_bytes"`  // on the target
	Seconds   float64 `json:"seconds"`
	PauseMS   float64 `json:"pause_ms"`
	Bases     Bases   `json:"bases"`
}

// Of estimates groups that move one after another. The pause is the longest of theirs.
func Of(groups ...Facts) Estimate {
	var total cost
	var largest Facts
	for i, f := range groups {
		if total.add(f.cost()); i == 0 || f.Rows() > largest.Rows() {
			largest = f
		}
	}
	return Estimate{
		Rows: int64(math.Round(total.rows)), DiskBytes: int64(total.heap + total.toast + total.indexes), WALBytes: int64(total.records + total.images),
		Seconds: math.Ceil(100*total.seconds()) / 100, PauseMS: math.Ceil(1e4*total.pause) / 10, Bases: explain(total, groups, largest),
	}
}

// Seconds is that figure of Of alone.
func (f Facts) Seconds() float64 { return f.cost().seconds() }

// cost is an estimate in its parts. Sizes are in bytes, and times in seconds.
type cost struct {
	rows, kept           float64
	heap, toast, indexes float64
	records, images      float64 // of WAL

	setUp, network, bulk, limited, catchUp float64
	pause                                  float64
	earlier                                int // moves by which the times were corrected
}

func (c cost) seconds() float64 { return c.setUp + c.network + c.bulk + c.limited + c.catchUp }

func (c *cost) add(d cost) {
	*c = cost{
		rows: c.rows + d.rows, kept: c.kept + d.kept, heap: c.heap + d.heap, toast: c.toast + d.toast, indexes: c.indexes + d.indexes,
		records: c.records + d.records, images: c.images + d.images,
		setUp: c.setUp + d.setUp, network: c.network + d.network, bulk: c.bulk + d.bulk, limited: c.limited + d.limited, catchUp: c.catchUp + d.catchUp,
		pause: max(c.pause, d.pause), earlier: max(c.earlier, d.earlier),
	}
}

func (f Facts) cost() cost {
	c := f.times(f.calibration())
	f.addSpace(&c)
	return c
}

// correction multiplies the model's times.
type correction struct {
	time, pause float64
	moves       int
}

var uncorrected = correction{time: 1, pause: 1}

// roundTrip is that of the farther shard, since most steps ask both at once.
func (f Facts) roundTrip() time.Duration {
	return max(f.Servers[f.Source].RoundTrip, f.Servers[f.Target].RoundTrip)
}

// slowness compares the shards' processors with the benchmark's. One short probe cannot justify more than these bounds.
func (f Facts) slowness() float64 {
	probe := (f.Servers[f.Source].Probe + f.Servers[f.Target].Probe) / 2
	return min(max(float64(probe)/float64(referenceProbe), 0.8), 3)
}

func (f Facts) ownWrites() float64 { return f.sum(func(t Table) float64 { return t.OwnWrites }) }

// busy is the part of its time that a move needs for following the stream. From 1 on it never catches up.
func (f Facts) busy() float64 { return f.ownWrites() * perChange * f.slowness() }

func (f Facts) times(k correction) (c cost) {
	slowness, trip := f.slowness(), f.roundTrip().Seconds()
	c.setUp = perMove + perBucket*float64(f.Buckets)
	var copying, sent, chunks, bundles, leaves float64
	for _, t := range f.Tables {
		relations, fresh := float64(t.Leaves*(1+len(t.Indexes))), t.Rows-t.Kept
		c.setUp += relations * perRelation
		if t.Missing {
			c.setUp += relations * perCreation
		}
		copying += fresh * (perRow + t.Raw*perByte + t.Toasted*perToastedByte + max(0, t.Raw-t.Stored)*perSavedByte)
		c.bulk += t.Rows * perComparison
		if t.Kept > 0 { // the copy is a comparison of its own, and each row that differs is read by its key
			c.bulk += t.Rows*(perComparison+t.Raw*perByte) + fresh*perChange
		}
		for _, x := range t.Indexes {
			switch {
			case !x.BTree:
				copying += fresh * x.rowBytes(t) * perOtherByte
			case x.built(t):
				c.bulk += fresh * x.Covers * perBuiltEntry
			default:
				copying += fresh * x.Covers * perEntry
			}
		}
		sent, leaves = sent+fresh*t.Raw, leaves+float64(t.Leaves)
		bundles += min(1, t.Rows/copier.RowsPerBundle)
		chunks += max(t.Rows/float64(f.Config.ChunkRows), t.Rows*t.Stored/copier.MaxChunkBytes)
	}
	speed := 1 / slowness / k.time
	c.setUp /= speed
	if f.Config.WorkersChosen {
		speed *= min(1+perExtraWorker*float64(f.Config.CopyWorkers-1), maxSpeedup)
		chunks /= float64(f.Config.CopyWorkers)
	}
	c.bulk = (c.bulk + copying) / speed
	if f.Config.MaxCopyRate > 0 {
		c.limited = max(0, sent/float64(f.Config.MaxCopyRate)-copying/speed)
	}

	// written is the chance that a second has a write.
	rate, waves := f.ownWrites(), math.Ceil(float64(f.Buckets)/fence.MaxWave)
	written := 1 - math.Exp(-rate)
	c.network = k.time * trip * (tripsPerMove + written*tripsIfWritten + (waves-1)*tripsPerWave + chunks*tripsPerChunk + bundles*tripsPerTable)
	busy := min(f.busy(), 0.9)
	c.catchUp = (c.bulk + c.limited) * busy / (1 - busy)

	work := pausePerWave + leaves*(pausePerTable+written*pauseIfWritten) + float64(min(f.Buckets, fence.MaxWave))*pausePerBucket + rate*pausePerRate
	c.pause = k.pause * (work*slowness + trip*(tripsPerPause+written*tripsIfPauseHas))
	c.earlier = k.moves
	return c
}

// calibration compares the cluster's earlier moves with what the model makes of them, taking their tables to be like these.
// A move counts the more, the closer its length is to this one's: a small one says little about the disks.
func (f Facts) calibration() correction {
	const trust = 0.3 // the model's own weight. That of a move just like this one is 1
	var timeLogs, timeWeight, pauseLogs float64
	k, now, rows := uncorrected, f.times(uncorrected), f.Rows()
	for _, earlier := range f.Earlier {
		_, source := f.Servers[earlier.Source]
		_, target := f.Servers[earlier.Target]
		if !source || !target || f.Config.MaxCopyRate > 0 && float64(earlier.Bytes) > earlier.Seconds*float64(f.Config.MaxCopyRate)/2 {
			continue // its network is unknown, or it shows only the limit
		}
		wider := 1.0
		if raw := f.sum(func(t Table) float64 { return t.Rows * t.Raw }); raw > 0 && earlier.Bytes > 0 {
			wider = float64(earlier.Bytes) / float64(max(earlier.Rows, 1)) / (raw / rows)
		}
		past := f.Scaled(int(earlier.Buckets), float64(earlier.Rows), wider).WithoutOldCopy()
		past.Source, past.Target, past.Config.MaxCopyRate = earlier.Source, earlier.Target, 0
		then := past.times(uncorrected)
		length := now.seconds() - now.limited
		weight := min(then.seconds()/length, length/then.seconds())
		took := earlier.Seconds + checksShare*(then.setUp+then.network)
		timeLogs, timeWeight = timeLogs+weight*math.Log(took/then.seconds()), timeWeight+weight
		if earlier.PauseMS > 0 {
			pauseLogs += math.Log(earlier.PauseMS / 1000 / then.pause)
		}
		k.moves++
	}
	k.time, k.pause = math.Exp(timeLogs/(timeWeight+trust)), math.Exp(pauseLogs/(float64(k.moves)+1))
	return k
}

// built reports whether the index is made after the copy, by sorting.
func (x Index) built(t Table) bool { return t.Missing && !x.Primary }

func (x Index) entryBytes() float64 {
	if x.KeyBytes == 0 {
		return unknownEntry
	}
	return 8 * math.Ceil((entryHeader+x.KeyBytes)/8)
}

// rowBytes is how much the index grows for each row of the table. Its size on the source knows of deduplication, expressions
// and other access methods, and has bloat that a copy sheds. So the keys' widths limit it, where they are known.
func (x Index) rowBytes(t Table) float64 {
	fill := randomFill
	if x.Ascending || x.built(t) {
		fill = orderedFill
	}
	byWidth := x.Covers * (x.entryBytes() + linePointer) / fill
	switch {
	case x.SourceBytes == 0:
		return byWidth
	case x.BTree && x.KeyBytes > 0:
		return min(byWidth, x.SourceBytes)
	}
	return x.SourceBytes
}

// addSpace adds the disk and the WAL. The time must be known, since each checkpoint has pages logged in full again.
func (f Facts) addSpace(c *cost) {
	c.records = walPerMove
	for _, t := range f.Tables {
		fresh := t.Rows - t.Kept
		inPages := func(bytes float64) float64 {
			if t.Empty {
				return pageBytes * math.Ceil(bytes/pageBytes)
			}
			return bytes
		}
		heap, toast := inPages(fresh*(rowOverhead+t.Stored-t.Toasted)/t.FillFactor), inPages(fresh*t.Toasted*(1+toastOverhead))
		if t.Empty && heap > pageBytes {
			heap += freeSpaceMap
		}
		c.rows, c.kept, c.heap, c.toast = c.rows+t.Rows, c.kept+t.Kept, c.heap+heap, c.toast+toast
		rowWAL := rowRecord + t.Stored + t.Toasted*toastOverhead
		for _, x := range t.Indexes {
			c.indexes += inPages(fresh * x.rowBytes(t))
			switch {
			case x.built(t):
				c.images += pageBytes + inPages(fresh*x.rowBytes(t))
			case x.BTree: // a split logs half of a page
				rowWAL += x.Covers*(entryRecord+x.entryBytes()) + x.rowBytes(t)/2
			default:
				rowWAL += x.rowBytes(t) * walOfOther
			}
		}
		changes := t.OwnWrites * c.seconds()
		if t.Kept > 0 {
			changes += fresh
		}
		c.records += walPerTable + (fresh+t.OwnWrites*c.seconds())*rowWAL + changes*walPerChange
		if t.Missing {
			c.indexes += float64(t.Leaves*len(t.Indexes)) * pageBytes
			c.records += float64(t.Leaves*(1+len(t.Indexes))) * walPerCreation
		}
	}
	target := f.Servers[f.Target]
	if target.FullPageWrites {
		c.images += f.fullPages(*c, target)
	}
	if target.CompressesWAL {
		c.images *= compressedImage
	}
}

// fullPages is the bytes of the pages that are logged whole, because they change for the first time since a checkpoint.
// The image of a page leaves its free space out.
func (f Facts) fullPages(c cost, target Server) (bytes float64) {
	checkpoints := max(c.records/(checkpointAt*target.MaxWALBytes), c.seconds()/target.CheckpointSeconds)
	for _, t := range f.Tables {
		fresh := t.Rows - t.Kept
		if t.Kept > 0 {
			bytes += touched(t.Kept*(rowOverhead+t.Stored-t.Toasted), fresh)
		}
		for _, x := range t.Indexes {
			entries, old := fresh*x.Covers, x.TargetBytes
			if x.ByBucket {
				old = min(old, t.Kept*x.rowBytes(t)+float64(f.Buckets)*pageBytes)
			}
			switch {
			case x.built(t):
			case x.Ascending:
				bytes += randomFill * touched(old, entries)
			default: // keys in no order come back to the same pages after each checkpoint
				share := entries / (1 + checkpoints)
				bytes += randomFill * (touched(old, share) + checkpoints*touched(old+fresh*x.rowBytes(t)/2, share))
			}
		}
	}
	if target.LogsHints { // the comparison is the first to read the rows, and sets their hint bits
		bytes += (c.heap + c.toast) * max(0, 1-1/(2*checkpoints))
	}
	return bytes
}

// touched is how much of a file so many changes at random places reach, in whole pages.
func touched(fileBytes, changes float64) float64 {
	if fileBytes == 0 {
		return 0
	}
	return fileBytes * (1 - math.Exp(-changes*pageBytes/fileBytes))
}
