// Package oids gives each of the application's types one OID on all shards, since drivers remember them.
// It asks no server.
package oids

import (
	"slices"
	"sync"

	"github.com/jackc/pgx/v5/pgtype"
)

// FirstUser is the lowest OID of an object that initdb has not made.
const FirstUser = 16384

// displaced is added to an OID of a shard that clients already know as another type's. The sum fits a signed integer.
const displaced = 1 << 30

// Type is a row of one shard's pg_type.
type Type struct {
	OID       uint32
	Name      string // with its schema; the same on all shards
	Array     bool
	Composite bool
	Base      uint32 // of a domain
}

// Registry holds the OIDs that clients see. A type keeps the one that it has on the shard where it was first seen.
type Registry struct {
	mu     sync.RWMutex
	byName map[string]uint32
	taken  map[uint32]bool
}

// Knows reports whether every one of the types has an OID.
func (r *Registry) Knows(types []Type) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return !slices.ContainsFunc(types, func(t Type) bool { return r.byName[t.Name] == 0 })
}

func (r *Registry) has(oid uint32) bool {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return r.taken[oid]
}

// Map translates between one shard's OIDs and the clients'. It does not change.
type Map struct {
	registry *Registry
	types    map[uint32]mapped // by the shard's OID
	toShard  map[uint32]uint32
}

type mapped struct {
	client, base     uint32
	array, composite bool
}

// Map registers a shard's types, which are in the order of their OIDs. With the shard's last Map, if there is one,
// a type keeps its OID when it is renamed.
func (r *Registry) Map(types []Type, last *Map) *Map {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.byName == nil {
		r.byName, r.taken = map[string]uint32{}, map[uint32]bool{}
	}
	m := &Map{registry: r, types: make(map[uint32]mapped, len(types)), toShard: make(map[uint32]uint32, len(types))}
	for _, t := range types {
		client := r.byName[t.Name]
		if last != nil && last.types[t.OID].client != 0 {
			client = last.types[t.OID].client
		}
		if client == 0 || m.toShard[client] != 0 {
			if client = t.OID; r.taken[client] {
				client ^= displaced
			}
			for r.taken[client] {
				client++
			}
		}
		r.byName[t.Name], r.taken[client] = client, true
		m.types[t.OID], m.toShard[client] = mapped{client, t.Base, t.Array, t.Composite}, t.OID
	}
	return m
}

// HasType reports whether an OID of the shard is a type that the map knows.
func (m *Map) HasType(oid uint32) bool { return oid < FirstUser || m.types[oid].client != 0 }

// Lacks reports whether an OID of the clients is a type that the shard was not seen to have.
func (m *Map) Lacks(oid uint32) bool {
	return oid >= FirstUser && m.toShard[oid] == 0 && m.registry.has(oid)
}

// ToClient translates any OID of the shard. That of a table or a function changes only if it would pass for a type's.
func (m *Map) ToClient(oid uint32) uint32 {
	switch {
	case oid < FirstUser:
		return oid
	case m.types[oid].client != 0:
		return m.types[oid].client
	case m.registry.has(oid):
		return oid ^ displaced
	}
	return oid
}

// ToShard undoes ToClient. For a type that the shard lacks it returns an OID that no object there is likely to have.
func (m *Map) ToShard(oid uint32) uint32 {
	switch {
	case oid < FirstUser:
		return oid
	case m.toShard[oid] != 0:
		return m.toShard[oid]
	case m.registry.has(oid):
		return oid | displaced
	case m.registry.has(oid ^ displaced):
		return oid ^ displaced
	}
	return oid
}

// The built-in types that hold OIDs and that pgtype has no name for.
const (
	oidVector    = 30
	regtype      = 2206
	regtypeArray = 2211
)

// shape says how a value of one of the shard's types holds OIDs in binary format.
func (m *Map) shape(oid uint32) (array, composite bool) {
	for oid >= FirstUser {
		t := m.types[oid]
		if t.base == 0 {
			return t.array, t.composite
		}
		oid = t.base
	}
	return oid == pgtype.RecordArrayOID, oid == pgtype.RecordOID
}
