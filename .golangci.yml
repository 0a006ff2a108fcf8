version: "2"

run:
  build-tags: [testhooks]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - gocritic
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  settings:
    depguard:
      rules:
        client: # applications import it
          files: ["**/client/*.go", "**/internal/pg/conninfo/*.go", "**/internal/tenancy/keyspace/*.go", "**/internal/route/*.go", "!$test"]
          allow: [$gostd, github.com/jackc/pgx/v5, github.com/bucketshift/bucketshift/internal/pg/conninfo, github.com/bucketshift/bucketshift/internal/tenancy/keyspace, github.com/bucketshift/bucketshift/internal/route]
        front: # commands and HTTP act through the services of ops. The other packages here give them types to print, or set a cluster up
          files: ["**/cmd/bucketshift/*.go", "**/internal/ui/server/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/, desc: call a service of internal/ops }
            - { pkg: github.com/jackc/pgx, desc: call a service of internal/ops }
          allow:
            - github.com/bucketshift/bucketshift/internal/cluster/catalog$
            - github.com/bucketshift/bucketshift/internal/cluster$
            - github.com/bucketshift/bucketshift/internal/cluster/home$
            - github.com/bucketshift/bucketshift/internal/config$
            - github.com/bucketshift/bucketshift/internal/ops/buckets$
            - github.com/bucketshift/bucketshift/internal/ops/control$
            - github.com/bucketshift/bucketshift/internal/ops/dump$
            - github.com/bucketshift/bucketshift/internal/ops/estimate$
            - github.com/bucketshift/bucketshift/internal/ops/goals$
            - github.com/bucketshift/bucketshift/internal/ops/oldcopies$
            - github.com/bucketshift/bucketshift/internal/ops/overview$
            - github.com/bucketshift/bucketshift/internal/ops/recovery$
            - github.com/bucketshift/bucketshift/internal/ops/serve$
            - github.com/bucketshift/bucketshift/internal/pg$
            - github.com/bucketshift/bucketshift/internal/ui/demo$
            - github.com/bucketshift/bucketshift/internal/prepare/discover$
            - github.com/bucketshift/bucketshift/internal/ui/display$
            - github.com/bucketshift/bucketshift/internal/tenancy/keyspace$
            - github.com/bucketshift/bucketshift/internal/ops/planner$
            - github.com/bucketshift/bucketshift/internal/prepare/preflight$
            - github.com/bucketshift/bucketshift/internal/ops/rebalance$
            - github.com/bucketshift/bucketshift/internal/proxy$
            - github.com/bucketshift/bucketshift/internal/refusal$
            - github.com/bucketshift/bucketshift/internal/retry$
            - github.com/bucketshift/bucketshift/internal/ui/server$
            - github.com/bucketshift/bucketshift/internal/prepare/setup$
            - github.com/bucketshift/bucketshift/verify$
        proxy: # never has bucketshift's role or its catalog
          files: ["**/internal/proxy/*.go", "**/internal/proxy/**/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/, desc: read pg_catalog as the client }
          allow:
            - github.com/bucketshift/bucketshift/internal/config$
            - github.com/bucketshift/bucketshift/internal/pg$
            - github.com/bucketshift/bucketshift/internal/pg/conninfo$
            - github.com/bucketshift/bucketshift/internal/proxy/
            - github.com/bucketshift/bucketshift/internal/refusal$
            - github.com/bucketshift/bucketshift/internal/route$
            - github.com/bucketshift/bucketshift/internal/seq$
            - github.com/bucketshift/bucketshift/internal/tenancy/keyspace$
        services: # know neither the list of all services, nor a front
          files: ["**/internal/ops/{buckets,dump,estimate,goals,oldcopies,overview,planner,poll,rebalance,recovery,scheduler}/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/internal/ops/control, desc: have control.New pass in what is needed }
            - { pkg: github.com/bucketshift/bucketshift/internal/ops/serve, desc: serve calls the services }
            - { pkg: github.com/bucketshift/bucketshift/internal/ui/, desc: return values for it to print }
        scheduling: # the lowest services, which know only the catalog and the driver
          files: ["**/internal/ops/{poll,recovery,scheduler}/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/internal/ops/, desc: the other services call these }
            - { pkg: github.com/bucketshift/bucketshift/internal/engine/, desc: call engine/driver }
          allow:
            - github.com/bucketshift/bucketshift/internal/ops/poll$
            - github.com/bucketshift/bucketshift/internal/engine/driver$
        goals: # know nothing of old copies, splits or rebalances
          files: ["**/internal/ops/goals/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/internal/ops/, desc: those services call goals }
            - { pkg: github.com/bucketshift/bucketshift/internal/engine/, desc: call engine/driver }
          allow:
            - github.com/bucketshift/bucketshift/internal/ops/poll$
            - github.com/bucketshift/bucketshift/internal/ops/recovery$
            - github.com/bucketshift/bucketshift/internal/ops/scheduler$
            - github.com/bucketshift/bucketshift/internal/engine/driver$
        oldcopies: # know nothing of plans
          files: ["**/internal/ops/oldcopies/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/internal/ops/, desc: old copies need only moves }
          allow:
            - github.com/bucketshift/bucketshift/internal/ops/goals$
            - github.com/bucketshift/bucketshift/internal/ops/poll$
            - github.com/bucketshift/bucketshift/internal/ops/recovery$
            - github.com/bucketshift/bucketshift/internal/ops/scheduler$
        stages: # none imports another; engine/replica carries their values
          files: ["**/decoder/*.go", "**/applier/*.go", "**/verify/*.go", "**/fence/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/, desc: leave that to engine/replica }
          allow:
            - github.com/bucketshift/bucketshift/internal/engine/change$
            - github.com/bucketshift/bucketshift/internal/engine/plan$
            - github.com/bucketshift/bucketshift/internal/config$
            - github.com/bucketshift/bucketshift/internal/engine/copier$
            - github.com/bucketshift/bucketshift/internal/engine/shared$
            - github.com/bucketshift/bucketshift/internal/pg/pipeline$
            - github.com/bucketshift/bucketshift/internal/pg$
            - github.com/bucketshift/bucketshift/internal/pg/platform$
            - github.com/bucketshift/bucketshift/internal/refusal$
            - github.com/bucketshift/bucketshift/internal/retry$
            - github.com/bucketshift/bucketshift/internal/schema$
            - github.com/bucketshift/bucketshift/internal/seq$
            - github.com/bucketshift/bucketshift/internal/tenancy$
        engine: # knows nothing of commands, schedules or printing
          files: ["**/internal/engine/**/*.go", "**/internal/cluster/*.go", "**/internal/cluster/**/*.go", "**/internal/prepare/**/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/internal/ops/, desc: ops calls these packages and not the other way round }
            - { pkg: github.com/bucketshift/bucketshift/internal/ui/, desc: return values for it to print }
        shards: # work on the two shards; only the driver knows the catalog
          files: ["**/internal/engine/{attempt,survey,copies,replica,shared,tablesync,copier,pace,change,plan}/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/internal/cluster/catalog, desc: have engine/driver pass in what is needed }
            - { pkg: github.com/bucketshift/bucketshift/internal/engine/driver, desc: the driver calls these packages }
        values: # these ask no server
          files: ["**/internal/ops/scheduler/policy.go", "**/internal/ops/estimate/{facts,model,bases}.go", "**/internal/route/*.go", "**/internal/engine/monitor/*.go", "**/internal/engine/driver/{decide,members,verdict}.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/jackc/pgx, desc: take plain values }
            - { pkg: context, desc: take plain values }
        pause: # the fence, and a copy behind an interface
          files: ["**/internal/engine/cutover/*.go", "!$test"]
          list-mode: lax
          deny:
            - { pkg: github.com/bucketshift/bucketshift/, desc: ask for it through cutover.Copy }
          allow:
            - github.com/bucketshift/bucketshift/fence$
            - github.com/bucketshift/bucketshift/internal/pg/pipeline$
            - github.com/bucketshift/bucketshift/internal/testkit/hook$
            - github.com/bucketshift/bucketshift/internal/pg$
    errcheck:
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      - linters: [errcheck]
        text: 'Close` is not checked'

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
