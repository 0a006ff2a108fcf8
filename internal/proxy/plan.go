package proxy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/bucketshift/bucketshift/internal/proxy/sqltext"
)

// plan is the first steps of a batch, which go to one shard in one write. Each step has its preface.
type plan struct {
	length int // 0 if the server must be asked for the key first
	shard  *shard
	key    string // that has led to the shard
	fixed  bool   // no other shard will do

	guardOnly bool // the first step cannot share a message or a transaction with its guard
	mayCommit bool // a write may be committed by the time that the first answer comes
}

// preface is what the proxy sends before a step.
type preface struct {
	guards  []guard
	wraps   bool     // BEGIN, so that a procedure cannot commit and go on without the guard's lock
	refusal *problem // it is sent in place of the step
}

// need is what one statement asks of a plan.
type need struct {
	preface
	shard  *shard // nil for wherever the transaction is
	key    string
	fixed  bool
	unsure bool // it depends on a setting that may have changed
}

// planner goes through the steps with a copy of the transaction, as if each succeeds.
type planner struct {
	plan
	*session
	t       transaction
	placed  bool // an earlier step depends on the shard
	guarded bool
	wrote   bool

	addsPrepared, addsBytes int
}

// plan takes the first n steps, or fewer. It changes nothing but their prefaces.
func (s *session) plan(steps []step, n int) plan {
	p := planner{session: s, t: s.tx, plan: plan{length: n, shard: s.current.shard}}
	if next := s.proxy.layout.Load().shard(s.search.Next.Shard); next != nil && s.search.key == "" && s.search.failure == nil {
		p.shard = next
	}
	head := 0 // where the messages of the next statement begin: its guard goes before its Parse
	for i := range steps[:n] {
		st := &steps[i]
		st.before = preface{}
		if !p.place(steps, head, i) {
			break
		}
		if st.kind == 'B' || st.kind == 'E' || st.kind == 'Q' || st.portal != nil {
			head = i + 1
		}
		if st.portal != nil && st.applies() {
			p.t.apply(st.portal)
			kind := st.portal.statement.Kind
			p.wrote = p.wrote || kind == sqltext.Write || kind == sqltext.Cursor || st.portal.mayWrite
			p.t.block = p.t.block && kind != sqltext.Commit
		}
	}
	// Behind enter, even a query may write.
	entered := slices.ContainsFunc(p.t.entered, func(g guard) bool { return g.mode == lockForWrite })
	p.mayCommit = (p.wrote || entered) && !p.t.block
	return p.plan
}

// applies reports whether this step is the one at which its portal counts as run. A query begins with its Bind.
func (st *step) applies() bool {
	needsKey := st.portal.statement.Kind <= sqltext.Read
	return st.kind == 'Q' || st.kind == 'F' || st.kind == 'B' && needsKey || st.kind == 'E' && !needsKey
}

// markReads sets onlyReads in the first n steps. Unless the batch ends with them, a write may still follow.
func markReads(steps []step, n int) {
	last := steps[n-1].kind
	reads := n == len(steps) && (last == 'S' || last == 'Q')
	for i := n - 1; i >= 0; i-- {
		if p := steps[i].portal; p != nil {
			q := p.statement
			reads = reads && (q.Kind == sqltext.Read || q.Kind == sqltext.Show || q.Kind == sqltext.Set) && !p.mayWrite && q.ReadOnly != sqltext.Off
		}
		steps[i].onlyReads = reads
	}
}

// place fits the step into the plan, and reports whether the plan goes on after it.
func (p *planner) place(steps []step, head, i int) bool {
	st := &steps[i]
	n := p.need(steps, i)
	// To cut a Query would commit its first part, unless a transaction block holds the parts together.
	canCut := st.kind != 'Q' || p.t.block || head == 0
	if n.unsure && canCut {
		p.length = head
		return false
	}
	if n.shard != nil && n.refusal == nil {
		portable := p.portable(&p.t)
		switch first := !p.placed || !canCut && !p.guarded; {
		case first && portable && p.portable(&p.tx), n.shard == p.shard && !p.placed:
			p.shard, p.key, p.fixed = n.shard, n.key, n.fixed
		case n.shard == p.shard:
		case portable && canCut && head > 0:
			p.length = head
			return false
		case st.portal != nil && st.portal.statement.Home != "":
			n.refusal = twoShards("table %s is written on shard %s, and the transaction is on %s",
				st.portal.statement.HomeTable, n.shard.name, p.shard.name)
		}
	}
	if n.refusal != nil {
		if st.kind == 'P' {
			head = i
		}
		steps[head].before, p.length = preface{refusal: n.refusal}, head+1
		return false
	}
	for g := range n.guards {
		p.t.enter(&n.guards[g])
	}
	before := &steps[head].before
	before.guards, before.wraps = append(before.guards, n.guards...), n.wraps
	p.t.wrapped = p.t.wrapped || n.wraps
	p.guarded = p.guarded || len(n.guards) > 0
	p.placed = p.placed || n.shard != nil || st.portal != nil && st.portal.statement.Kind <= sqltext.Cursor
	if p.needsOwnTrip(steps, i, len(n.guards) > 0) {
		p.length, p.guardOnly = max(head, 1), head == 0
		return false
	}
	return true
}

// needsOwnTrip is true of VACUUM and the like, which the server would refuse inside a transaction block, and of a function call.
func (p *planner) needsOwnTrip(steps []step, i int, guarded bool) bool {
	st := &steps[i]
	if st.kind == 'F' {
		return guarded || !p.tx.started && len(p.tx.prelude) > 0
	}
	first := !p.t.block && !p.t.wrapped && !p.t.hasRead && len(p.t.prelude) == 0
	return guarded && first && st.portal != nil && st.portal.statement.Standalone && (st.kind != 'Q' || len(steps) == 1)
}

func (p *planner) need(steps []step, i int) (n need) {
	st := &steps[i]
	switch {
	case p.skipping:
	case p.search.failure != nil && st.kind != 'S':
		n.refusal = p.search.failure
	case st.kind == 'P' && st.name != "" && !p.hasRoomFor(st.statement):
		n.refusal = errTooManyPrepared
	case st.kind == 'C' && st.name != "" && st.replaces != nil:
		p.addsPrepared, p.addsBytes = p.addsPrepared-1, p.addsBytes-st.replaces.size()
	case st.kind == 'B' && len(p.portals) >= maxPortals:
		n.refusal = newProblem(codeLimit, "the transaction is at bucketshift proxy's limit of %d portals", maxPortals).hint("Close them.")
	case st.kind == 'B', st.kind == 'Q', st.kind == 'F':
		guarded := p.located && (st.kind != 'B' || !p.t.hasRead) // a guard's own round trip covers only the first statement
		if n.refusal = p.refusal(st.portal); n.refusal == nil && st.portal.statement.Kind <= sqltext.Read && !p.t.failed && !guarded {
			n = p.needToRun(st)
		}
	case st.statement != nil && !p.t.failed && !isBoundNext(steps, i):
		n = p.needToPrepare(st.statement.sql)
	}
	return n
}

// isBoundNext reports whether a Bind of the step's statement follows, with at most a Describe in between.
func isBoundNext(steps []step, i int) bool {
	return slices.ContainsFunc(steps[i+1:min(i+3, len(steps))], func(next step) bool {
		return next.kind == 'B' && next.statement == steps[i].statement
	})
}

var errTooManyPrepared = newProblem(codeLimit, "the session is at bucketshift proxy's limit of %d prepared statements, or %d MB of them",
	maxPrepared, maxPreparedBytes>>20).hint("Close those that are no longer used.")

func (p *planner) hasRoomFor(statement *prepared) bool {
	p.addsPrepared, p.addsBytes = p.addsPrepared+1, p.addsBytes+statement.size()
	named := len(p.prepared)
	if p.prepared[""] != nil {
		named--
	}
	return named+p.addsPrepared <= maxPrepared && p.preparedBytes+p.addsBytes <= maxPreparedBytes
}

func (p *planner) refusal(portal *portal) *problem {
	switch q := portal.statement; {
	case q.Kind == sqltext.RollbackTo && p.t.doomed != nil:
		return p.t.doomed
	case p.t.failed:
	case q.TwoKeys:
		return newProblem(codeNoKey, "the statement's comments name more than one key")
	case q.Kind == sqltext.Savepoint && p.t.savepoint.depth() >= maxSavepoints:
		return newProblem(codeLimit, "the transaction is at bucketshift proxy's limit of %d savepoints", maxSavepoints).hint("Release them.")
	case portal.defines != nil && !p.hasRoomFor(portal.defines):
		return errTooManyPrepared
	case !p.settings.mention(portal.mentions):
		return newProblem(codeLimit, "the session is at bucketshift proxy's limit of %d custom settings, with names of 1024 bytes", maxSettings)
	}
	return nil
}

// keyOf returns a statement's own key, or else the session's.
func (p *planner) keyOf(own string) (g guard, unsure bool) {
	if own != "" && p.proxy.names.current.Load().onlyBucket == "" {
		return guard{key: own}, false
	}
	if g.key, g.source = p.sessionKey(&p.t); p.search.askedKey {
		g.source = notFromSetting
	}
	return g, p.t.keyUnsure && p.t.named == ""
}

func (p *planner) needToRun(st *step) (n need) {
	t, q, l := &p.t, st.portal.statement, p.proxy.layout.Load()
	g, unsure := p.keyOf(cmp.Or(st.portal.enters, st.portal.key))
	n.unsure, n.key = unsure, g.key
	usesBucket := p.usesBucket(q, g.key)
	switch {
	case g.key == "" && usesBucket:
		n.refusal = p.noKey(q.Moving)
		return n
	case q.Home != "" && l.shard(q.Home) != nil:
		if n.shard, n.fixed, g.fixed = l.shard(q.Home), true, true; !usesBucket {
			return n
		}
	case g.key == "" && q.NoData && l.shards[0].seemsDown():
		return n // drivers send such queries when they connect, before any key
	case g.key == "":
		n.shard, n.fixed = l.shards[0], true
		return n
	case t.home && !usesBucket && q.Unknown == "" && st.portal.enters == "":
		return n
	}
	n.wraps = q.MayCommit && st.kind == 'B' && !t.block && !t.wrapped
	// enter is left out only if the whole transaction is known to only read. At READ COMMITTED each of its statements
	// then passes the guard, and the transaction follows a move. If it could not, it holds the cutover off instead.
	switch g.mode = checkRead; {
	case st.onlyReads && !t.block && !t.wrapped:
	case !p.readOnly(t):
		g.mode = lockForWrite
	case !p.oneSnapshot(t) && (q.Kind != sqltext.Read || q.Opaque || st.portal.partial || t.anchored) && !t.hasEntered(g.key, lockOnly):
		n.guards = append(n.guards, guard{guardKind: guardKind{mode: lockOnly}, key: g.key})
	}
	p.addGuards(&n, g, q.Buckets)
	return n
}

// addGuards covers the key, and each other bucket whose own tables the statement names.
func (p *planner) addGuards(n *need, g guard, buckets []string) {
	p.addGuard(n, g)
	for _, bucket := range buckets {
		if bucket != g.key {
			p.addGuard(n, guard{guardKind: guardKind{mode: g.mode}, key: bucket, fixed: true})
		}
	}
}

// usesBucket reports whether a statement names a moving table. Where buckets are schemas, a name without its schema
// is one only if search_path leads there.
func (p *planner) usesBucket(q *sqltext.Statement, key string) bool {
	isBucket := p.proxy.names.current.Load().IsBucket
	if q.Moving == "" || isBucket == nil || key != "" || len(q.Buckets) > 0 {
		return q.Moving != ""
	}
	for rest := p.settings.during(&p.t, searchPath); rest != ""; {
		var schema string
		if schema, rest = sqltext.FirstSchema(rest); isBucket(schema) {
			return true
		}
	}
	return false
}

// needToPrepare is for a statement that is parsed or described, and not yet run. Any shard can do that, unless the
// tables belong to the bucket.
func (p *planner) needToPrepare(q *sqltext.Statement) (n need) {
	if q.Kind > sqltext.Read || !p.proxy.names.current.Load().wholeTables || q.Home != "" || p.t.home {
		return n
	}
	g, unsure := p.keyOf(q.Key)
	if n.unsure, n.key, g.mode = unsure, g.key, checkOnly; g.key != "" {
		p.addGuards(&n, g, q.Buckets)
	} else if p.usesBucket(q, "") {
		n.refusal = p.noKey(q.Moving)
	}
	return n
}

// addGuard leaves out a guard that the transaction has passed for good, and picks a shard for its first.
func (p *planner) addGuard(n *need, g guard) {
	t := &p.t
	passed := t.hasEntered(g.key, lockForWrite) || g.mode != lockForWrite && p.oneSnapshot(t) && t.hasEntered(g.key, checkRead)
	if passed && (!n.unsure || g.source == notFromSetting) {
		return
	}
	g.cached = p.proxy.routes.Get(g.key).Shard
	searching := !p.search.since.IsZero() && p.search.key == g.key
	g.names = (g.cached == "" || searching) && !p.proxy.routes.Space().KeyIsName()
	n.guards = append(n.guards, g)
	if n.shard != nil || t.key != "" && t.key != g.key {
		return
	}
	switch l := p.proxy.layout.Load(); {
	case searching:
		n.shard = l.shard(p.search.Next.Shard)
	case len(t.entered) == 0 && !p.settings.unsure: // a hint that may be stale is no reason to give up a temporary table
		n.shard = l.shard(g.cached)
	}
	n.shard = cmp.Or(n.shard, p.shard)
}

func (p *planner) noKey(table string) *problem {
	ways := []string{"SET " + cmp.Or(p.proxy.options.Setting, keySetting) + " = 'KEY'"}
	if comment := p.proxy.options.Comment; comment != "" {
		ways = append(ways, "the comment /*"+comment+"='KEY'*/")
	}
	if p.proxy.names.current.Load().IsBucket != nil {
		ways = append(ways, "the first entry of search_path")
	}
	return newProblem(codeNoKey, "the statement has no key and uses %s, so it would see only one shard's rows", table).
		hint("Name the key by " + strings.Join(ways, ", or ") + ". For all buckets, connect to each shard.")
}
