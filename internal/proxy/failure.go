package proxy

import (
	"slices"
	"unicode/utf8"

	"github.com/bucketshift/bucketshift/internal/pg"
	"github.com/bucketshift/bucketshift/internal/proxy/wire"
	"github.com/bucketshift/bucketshift/internal/route"
)

// failed deals with an error from the shard. Either the statement has done nothing and is planned again, or the client
// is told.
func (x *exchange) failed(failure *problem) (done int, err error) {
	r := &x.replies[x.at]
	x.b.unsend(x.replies[x.at:])
	again := r.step
	switch {
	case r.refusal != nil:
		failure = r.refusal
		x.proxy.metrics.errors.WithLabelValues(failure.Code).Inc()
	case r.guard != nil:
		failure = x.refused(r.guard, failure)
	case failure.Code == pg.ReadOnly && x.repeatAsWrite(r):
		failure, again = nil, x.readStep
	}
	if failure == nil {
		if x.takeCancel() {
			x.search.failure, x.search.pause = errCancelled, 0
		}
		return again, x.abandon()
	}
	return x.report(r, failure)
}

// refused returns nil if the statement behind a guard is to be sent again, and else the error for the client.
func (x *exchange) refused(g *guard, failure *problem) *problem {
	t, here := &x.tx, x.b.shard
	answer, refused := refusalOf(failure)
	portable := x.portable(t)
	stays := answer.Reason == route.Conflict || answer.Reason == route.Frozen && !answer.InDoubt
	switch {
	case failure.Code == codeNullKey && g.source != notFromSetting:
		x.settings.unsure = true
		if !portable {
			return newProblem(codeNoKey, "the setting that names the key has changed where bucketshift proxy cannot see it").
				hint("Change it with SET or set_config, in a statement of its own.")
		}
		t.keyUnsure, x.search.askedKey = true, true
		return nil
	case failure.Code == codeNoStatement && portable && !x.b.pooled: // a function has run DEALLOCATE ALL
		x.b.pooled = true
		return nil
	case !refused:
		return failure
	case portable && (stays || !g.fixed && (t.key == "" || t.key == g.key)):
		if x.follow(g.key, here, answer) {
			return nil
		}
		return failure
	case stays || answer.InDoubt:
		return failure
	case t.key == g.key && !g.fixed:
		return newProblem(pg.SerializationFailure, "key %q has left shard %s during the transaction", g.key, here.name).hint("Run the transaction again.")
	}
	x.proxy.metrics.errors.WithLabelValues(codeTwoShards).Inc()
	return twoShards("key %q is not on shard %s, where the transaction is", g.key, here.name)
}

// repeatAsWrite is for a query that writes through a function that is declared not to.
// The server has stopped it before its first write.
func (x *exchange) repeatAsWrite(r *reply) bool {
	st := &x.steps[r.step]
	if !x.mayRepeat || !r.client || st.portal == nil || st.portal.statement.Opaque || x.readOnly(&x.readFrom) || !x.portable(&x.readFrom) {
		return false
	}
	for i := x.readStep; i < r.step; i++ {
		x.steps[i].answered = true
	}
	x.tx, st.portal.mayWrite, st.answered = x.readFrom, true, st.kind == 'Q' && x.described
	return true
}

// report gives the client an error, and returns how many steps that ends.
func (x *exchange) report(r *reply, failure *problem) (done int, err error) {
	st := &x.steps[r.step]
	if r.client && st.portal != nil {
		x.mayHaveRun(st.portal)
	}
	if r.client && st.kind == 'P' && st.name == "" {
		x.forget("")
	}
	if failure.Code == codeTwoShards {
		x.tx.doomed = failure
	}
	response := failure.response("ERROR")
	if r.refusal == nil && failure.Severity != "" {
		response.Severity = failure.Severity // which may be translated
	}
	if response.Position > 0 && st.kind == 'Q' {
		response.Position = x.positionInQuery(int(response.Position))
	}
	x.out.Send(response)
	x.tx.failed, x.search = true, search{}
	if st.kind == 'Q' || st.kind == 'F' || x.replies[len(x.replies)-1].kind == 'S' {
		return len(x.steps), x.ready()
	}
	if x.skipping = true; x.copied && x.plan.length == len(x.steps)-1 {
		return len(x.steps), nil // a server ignores a Sync that comes during COPY
	}
	return x.plan.length, nil
}

// positionInQuery turns a position in what was sent into one in the client's string. Both count characters, from 1.
func (x *exchange) positionInQuery(position int) int32 {
	if x.plan.guardOnly {
		return 0
	}
	inSent, inQuery, from, shift := 0, 0, wire.HeaderSize, 0
	for _, s := range x.statements {
		if s.Start < x.steps[0].text.Start {
			inQuery += utf8.RuneCountInString(s.Text)
		}
	}
	for _, st := range x.steps[:x.plan.length] {
		if st.before.refusal != nil {
			break
		}
		if inSent, from = inSent+utf8.RuneCount(x.sent[from:st.textAt]), st.textAt; inSent >= position {
			break
		}
		shift, inQuery = inQuery-inSent, inQuery+utf8.RuneCountInString(st.text.Text)
	}
	return int32(position + shift)
}

// lost deals with the end of the connection. The statement is sent again only if it cannot have committed anything.
func (x *exchange) lost(cause error) (done int, err error) {
	x.b.close()
	if err := x.out.Flush(); err != nil {
		return 0, err
	}
	said := problemOf(cause)
	if said == nil {
		cause = x.b.lost(cause)
	}
	if x.at == len(x.replies) || x.out.Partial || x.life.Err() != nil {
		return 0, cause
	}
	r := &x.replies[x.at]
	// A server that says goodbye before the guard's answer has not come to the statement. A pooler may have lost answers.
	notRun := said != nil && said.Code == codeShutdown && !x.b.pooled
	opaque := slices.ContainsFunc(x.steps[:x.plan.length], func(st step) bool { return st.portal != nil && st.portal.statement.Opaque })
	guard := slices.IndexFunc(x.replies[x.at:], func(r reply) bool { return r.client || r.guard != nil })
	if guard < 0 || x.replies[x.at+guard].guard == nil || !notRun && (x.plan.mayCommit || opaque) || !unreachable(cause) || !x.portable(&x.tx) {
		return 0, cause
	}
	if !x.follow(x.replies[x.at+guard].guard.key, x.b.shard, route.Answer{Reason: route.Conflict}) {
		return 0, cause
	}
	return r.step, x.abandon()
}
