openapi: 3.0.3
info:
  title: bucketshift
  version: "1"
  description: |
    The API of `bucketshift serve`. Every POST needs the bearer token, and so does every request unless serve
    listens on loopback. A POST sets a goal and answers at once; poll the move to see it reached. A body is one
    JSON object of at most 1 MB, and an unknown field in it is refused. Later versions may add fields to answers.
security: [{ token: [] }]

paths:
  /:
    get:
      summary: The web page
      security: &reading [{}, { token: [] }]
      responses:
        "200": { description: The page., content: { text/html: {} } }
        "401": { description: "The same page, which asks for the token.", content: { text/html: {} } }
        default: &problem { $ref: "#/components/responses/Problem" }
  /assets/{file}:
    get:
      summary: "The page's scripts and styles"
      description: "They hold no data, and never need the token."
      security: *reading
      parameters:
        - { name: file, in: path, required: true, schema: { type: string } }
      responses:
        "200": { description: The file., content: { text/javascript: {}, text/css: {} } }
        default: *problem
  /healthz:
    get:
      summary: "200 if the catalog answers and the configuration is current"
      security: *reading
      responses:
        "200": { description: Both hold., content: { text/plain: {} } }
        default: *problem
  /metrics:
    get:
      summary: Prometheus metrics
      security: *reading
      responses:
        "200": { description: The metrics of the whole cluster., content: { text/plain: {} } }
        default: *problem
  /api/openapi.yaml:
    get:
      summary: "The API's description"
      security: *reading
      responses:
        "200": { description: The file., content: { application/yaml: {} } }
        default: *problem

  /api/status:
    get:
      summary: Routes and moves, as `status --json` prints them
      security: *reading
      parameters:
        - { name: bucket, in: query, schema: { type: string }, description: "Only this bucket, with each move's history." }
        - { name: brief, in: query, allowEmptyValue: true, schema: { type: string }, description: Leave the moves out. }
      responses:
        "200": { description: The status., content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } } }
        default: *problem
  /api/servers:
    get:
      summary: "Servers that do not answer within 3 s, and other trouble"
      description: "Also the buckets that need recovery, and whether this process runs on its current configuration."
      security: *reading
      responses:
        "200":
          description: What is wrong.
          content:
            application/json:
              schema:
                type: object
                required: [silent, outdated]
                properties:
                  silent:
                    type: array
                    items: { type: object, properties: { server: { type: string }, problem: { type: string }, remedy: { type: string } } }
                  outdated: { type: string, nullable: true, description: "Why it has not taken up its changed configuration file. Until it has, it takes no new work and refuses every POST." }
                  outdated_remedy: { type: string }
                  configured_at: { type: string, format: date-time, description: When it took up the configuration that it runs on. }
                  closed: { type: array, items: { type: string }, description: The shards that plans put no bucket on. }
                  unsettled: { type: array, items: { $ref: "#/components/schemas/Unsettled" }, description: Up to 100 of the buckets that this process has found to need recovery. }
        default: *problem
  /api/moves:
    get:
      summary: "Unfinished moves and groups, and the last 20 that ended"
      description: "A group stands for its moves, except some that have an error. It asks only the catalog, so it is cheap to poll."
      security: *reading
      responses:
        "200":
          description: The moves, oldest first.
          content:
            application/json:
              schema:
                type: object
                required: [moves]
                properties:
                  moves: &moves { type: array, items: { $ref: "#/components/schemas/Move" } }
                  groups: &groups { type: array, items: { $ref: "#/components/schemas/Group" } }
        default: *problem
  /api/moves/{id}:
    get:
      summary: One move, with its history and the keys that differ
      security: *reading
      parameters:
        - { name: id, in: path, required: true, schema: &integer { type: integer, format: int64 } }
      responses:
        "200":
          description: The move, and the report of its latest full comparison.
          content: &detail
            application/json:
              schema:
                type: object
                required: [move, report]
                properties:
                  move: { $ref: "#/components/schemas/Move" }
                  report: { $ref: "#/components/schemas/Report" }
        default: *problem

  /api/groups:
    get:
      summary: "Up to 100 unfinished groups, with their possible actions"
      description: "A single move is a group of one. Members that are alike are summed up."
      security: *reading
      parameters:
        - { name: ended, in: query, allowEmptyValue: true, schema: { type: string }, description: "Instead the 20 that ended last, and up to 20 with a copy that waits for a person." }
      responses:
        "200":
          description: The groups, first those that have stopped and then those that have begun.
          content:
            application/json:
              schema:
                type: object
                required: [groups]
                properties:
                  groups: { type: array, items: { $ref: "#/components/schemas/GroupWithMembers" } }
                  live_groups: *integer
                  live_buckets: *integer
                  last_event: { type: integer, format: int64, description: Rises with each step of any move. }
        default: *problem
  /api/groups/{id}:
    get:
      summary: One group, with each of its members, its history and the keys that differ
      security: *reading
      parameters:
        - { name: id, in: path, required: true, schema: *integer }
        - { name: move, in: query, schema: *integer, description: "Only this member, and the actions that it takes by itself." }
      responses:
        "200":
          description: The group, and its 500 latest steps.
          content:
            application/json:
              schema:
                type: object
                required: [group, history, report]
                properties:
                  group: { $ref: "#/components/schemas/GroupWithMembers" }
                  history:
                    type: array
                    items:
                      type: object
                      properties:
                        at: { type: string, format: date-time }
                        text: { type: string }
                        count: { type: integer, description: The buckets that took this step; 0 for the whole group. }
                        names: &names { type: array, items: { type: string }, description: The first five of the buckets. }
                  report: { $ref: "#/components/schemas/Report" }
        default: *problem
  /api/scope:
    get:
      summary: "The moves that an action would touch"
      description: "The answer has the id by which /api/act names them."
      security: *reading
      parameters:
        - { name: action, in: query, required: true, schema: { $ref: "#/components/schemas/Action" } }
        - { name: group, in: query, schema: *integer }
        - { name: move, in: query, schema: *integer, description: Only this member of the group. }
        - { name: shard, in: query, schema: { type: string }, description: "In place of a group, for a cleanup of the old copies on this shard." }
      responses:
        "200":
          description: The scope.
          content:
            application/json:
              schema:
                type: object
                required: [id, moves]
                properties:
                  id: { type: string, description: Changes whenever the moves or their goals do. }
                  moves: { type: array, items: { $ref: "#/components/schemas/Member" } }
        default: *problem

  /api/check:
    get:
      summary: "What `check` finds"
      description: "It records nothing."
      security: *reading
      parameters: &proposedMove
        - { name: bucket, in: query, required: true, schema: { type: string } }
        - { name: to, in: query, required: true, schema: { type: string } }
      responses:
        "200":
          description: The findings, errors first.
          content:
            application/json:
              schema:
                type: object
                required: [findings]
                properties:
                  findings: &findings
                    type: array
                    items:
                      type: object
                      properties:
                        level: { type: string, enum: [error, warning, info] }
                        shard: { type: string }
                        problem: { type: string }
                        remedy: { type: string }
                        advice: &advice { $ref: "#/components/schemas/Advice" }
                        option: &option
                          type: string
                          enum: [force, allow_unguarded, allow_shared_drift, max_copy_rate, throttle_writers]
                          description: The field of a request that the remedy names, if it names one.
        default: *problem
  /api/estimate:
    get:
      summary: "As `move --dry-run`"
      description: "It reads the bucket's rows and takes some seconds, and changes nothing."
      security: *reading
      parameters: *proposedMove
      responses:
        "200":
          description: The findings, and the estimate unless errors kept it from being made.
          content:
            application/json:
              schema: { type: object, required: [findings, estimate], properties: { findings: *findings, estimate: { $ref: "#/components/schemas/Estimate" } } }
        default: *problem
  /api/move:
    post:
      summary: "As `move --detach`; also resumes a stopped move"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [bucket, to]
              properties:
                bucket: &bucket { type: string, example: "42" }
                expect: &expect
                  type: object
                  description: >
                    Refuse with 409 and CHANGED unless the bucket is still so. The figures are those of its
                    latest move that has not been cancelled, and 0 if there is none.
                  properties: { id: *integer, group: *integer, group_size: *integer, owner: { type: string } }
                to: { type: string, description: The target shard. }
                hold: { type: boolean, description: Stay in sync at ready until a cutover or a cancel. }
                reversible: { type: boolean, description: Keep the old copy in sync for keep_source. }
                force: &force { type: boolean, description: "Overwrite the bucket's rows on the target, even if they may hold a write that the owner lacks." }
                timeout: &timeout { type: string, example: 30s, description: When to give the cutover up and hold the move. }
                allow_unguarded: &unguarded { type: boolean, description: Cut over although a write has skipped the guard. }
                allow_shared_drift: &drift { type: boolean, description: Cut over although shared rows differ on the target. }
                max_pause: &pause { type: string, example: 2s, description: "How long the bucket's writers may be stopped, in place of the configured time." }
                copy_workers: &workers { type: integer, minimum: 1, maximum: 32 }
                max_copy_rate: &rate { type: string, example: 20MB, description: 'Bytes a second; "0" is no limit.' }
                throttle_writers: &throttle { type: boolean, description: "Delay the bucket's writers if the move cannot catch up otherwise." }
      responses: &queued
        "202": { description: "The move as it stands now. Of an interval's several, the first that is live.", content: { application/json: { schema: { $ref: "#/components/schemas/QueuedMove" } } } }
        default: *problem
  /api/cutover:
    post:
      summary: "Cut a held move over"
      description: "If that is refused, the move is held again and its error says why."
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [bucket]
              properties: { bucket: *bucket, expect: *expect, timeout: *timeout, max_pause: *pause, allow_unguarded: *unguarded, allow_shared_drift: *drift }
      responses: &goal
        "202": { description: The move as it stands now., content: { application/json: { schema: { $ref: "#/components/schemas/Move" } } } }
        default: *problem
  /api/verify:
    post:
      summary: "Compare both copies; poll the move until `comparing` is false"
      description: "After the cutover, the report is in the answer instead."
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [bucket]
              properties: { bucket: *bucket, expect: *expect, repair: { type: boolean, description: First copy the rows that differ again. } }
      responses:
        "202": { description: "The move, and after its cutover the report.", content: *detail }
        default: *problem
  /api/cleanup:
    post:
      summary: "Delete the old copies that match; give at least one filter"
      description: "The filters are bucket, id, group and shard. It refuses while a reversible move keeps a copy in sync."
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                bucket: *bucket
                id: { type: integer, format: int64, description: The move that left the copy. }
                group: *integer
                shard: { type: string, description: The shard that keeps the copies. }
                copies: { type: integer, description: Refuse with 409 and CHANGED unless so many fit. }
                now: { type: boolean, description: Do not wait for keep_source. }
                force: { type: boolean, description: Delete a copy even if it may hold a write that the owner lacks. }
      responses:
        "202":
          description: The outcome. The refusal of the only copy is a 409.
          content:
            application/json:
              schema:
                type: object
                required: [done, deleted, refused]
                properties:
                  done: { type: boolean, description: False if it goes on after 10 s; the moves then show the outcome. }
                  deleted: *integer
                  refused: &refused
                    type: array
                    items: { type: object, properties: { bucket: *bucket, problem: { type: string }, remedy: { type: string }, advice: *advice, option: *option } }
        default: *problem
  /api/act:
    post:
      summary: "Act on exactly the moves that /api/scope listed"
      description: "If it would list others now, the answer is 409 and CHANGED."
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [action, scope]
              properties:
                action: { $ref: "#/components/schemas/Action" }
                group: *integer
                move: { type: integer, format: int64, description: Only this member of the group. }
                shard: { type: string, description: "In place of a group, for a cleanup of the old copies on this shard." }
                scope: { type: string, description: "The id that /api/scope has answered for the same action, group, move and shard." }
                hold: { type: boolean, description: "With retry or move: stay in sync at ready." }
                now: { type: boolean, description: "With cleanup: do not wait for keep_source." }
                send: { type: boolean, description: "With cleanup: first copy the rows that had stayed behind to their owner." }
                force: *force
                timeout: *timeout
                allow_unguarded: *unguarded
                allow_shared_drift: *drift
                max_pause: *pause
                copy_workers: *workers
                max_copy_rate: *rate
                throttle_writers: *throttle
      responses:
        "202":
          description: The goals are set, or the old copies are deleted or compared.
          content:
            application/json:
              schema:
                type: object
                required: [done, touched, refused]
                properties:
                  done: { type: boolean, description: False if a cleanup goes on after 10 s. }
                  touched: *integer
                  refused: *refused
                  report: { $ref: "#/components/schemas/Report" }
        default: *problem
  /api/pause:
    post:
      summary: "Pause a move"
      description: "Its changes are still read."
      requestBody: &onlyBucket
        required: true
        content: { application/json: { schema: { type: object, required: [bucket], properties: { bucket: *bucket, expect: *expect } } } }
      responses: *goal
  /api/resume:
    post: { summary: Continue a paused move, requestBody: *onlyBucket, responses: *goal }
  /api/cancel:
    post: { summary: Abandon a move before its cutover, requestBody: *onlyBucket, responses: *goal }
  /api/rollback:
    post:
      summary: "Move a bucket back, without queueing"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [bucket]
              properties:
                { bucket: *bucket, expect: *expect, force: *force, timeout: *timeout, allow_unguarded: *unguarded, allow_shared_drift: *drift,
                  max_pause: *pause, copy_workers: *workers, max_copy_rate: *rate, throttle_writers: *throttle }
      responses: *queued
  /api/tune:
    post:
      summary: "Change a running move's speed"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [bucket]
              properties: { bucket: *bucket, expect: *expect, max_pause: *pause, copy_workers: *workers, max_copy_rate: *rate, throttle_writers: *throttle }
      responses: *goal

  /api/sizes:
    get:
      summary: "Sampled sizes of buckets, cached for ten minutes"
      security: *reading
      parameters:
        - { name: fresh, in: query, allowEmptyValue: true, schema: { type: string }, description: "Measure again, unless that was done in the last 10 s." }
      responses:
        "200":
          description: The sizes, with each bucket's owner at the time.
          content:
            application/json:
              schema:
                type: object
                required: [measured_at, buckets]
                properties:
                  measured_at: &time { type: string, format: date-time }
                  buckets:
                    type: array
                    items:
                      type: object
                      properties: { bucket: *bucket, shard: &string { type: string }, bytes: *integer, rows: *integer }
        default: *problem
  /api/locate:
    get:
      summary: A key's route, as its owner has it
      security: *reading
      parameters:
        - { name: key, in: query, required: true, schema: *string }
      responses:
        "200": { description: The route., content: { application/json: { schema: { $ref: "#/components/schemas/Route" } } } }
        default: *problem
  /api/split:
    post:
      summary: "Split a bucket, at a point or in half"
      description: "It is done when it is answered."
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [bucket]
              properties: { bucket: *bucket, at: *string, by: { type: string, enum: [size, load] } }
      responses: &resized
        "202":
          description: The new buckets, and why a split is not at the median.
          content:
            application/json:
              schema:
                type: object
                properties: { routes: &routes { type: array, items: { $ref: "#/components/schemas/Route" } }, note: *string }
        default: *problem
  /api/merge:
    post:
      summary: "Merge two adjacent buckets"
      description: "It is done when it is answered."
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [bucket, with], properties: { bucket: *bucket, with: *bucket } }
      responses: *resized
  /api/auto:
    get:
      summary: "The state of [auto], and its last 20 decisions"
      security: *reading
      responses:
        "200": &auto
          description: The decisions, oldest first.
          content:
            application/json:
              schema:
                type: object
                properties:
                  "on": { type: boolean }
                  stopped: { type: string, nullable: true, description: Why it does nothing. }
                  decisions:
                    type: array
                    items:
                      type: object
                      properties:
                        at: *time
                        action: { type: string, enum: [split, merge, rebalance, stop, resume] }
                        what: *string
                        reason: *string
                        run: { type: integer, nullable: true }
        default: *problem
  /api/auto/resume:
    post:
      summary: "Continue [auto] after a failure"
      responses: { "202": *auto, default: *problem }
  /api/plan:
    get:
      summary: "As `plan --json`"
      description: "It measures the buckets, and moves nothing."
      security: *reading
      parameters:
        - { name: by, in: query, schema: { type: string, enum: [size, count], default: size } }
        - { name: drain, in: query, schema: *string, description: Plan to empty this shard. }
        - { name: threshold, in: query, schema: { type: number, default: 0.1 }, description: How far a shard may end from its even share. }
      responses:
        "200": { description: The plan., content: { application/json: { schema: { $ref: "#/components/schemas/Plan" } } } }
        default: *problem
  /api/rebalance:
    get:
      summary: The latest rebalance and its progress
      security: *reading
      parameters:
        - { name: brief, in: query, allowEmptyValue: true, schema: { type: string }, description: Only 100 of the steps that are not done. }
      responses:
        "200":
          description: The run, which is null if there has been none.
          content: { application/json: { schema: { type: object, required: [run], properties: { run: { $ref: "#/components/schemas/Run" } } } } }
        default: *problem
    post:
      summary: "Run a plan, or the moves given"
      description: "The smallest goes first, as a canary. A move that no longer fits the routes refuses them all."
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                plan: &planID { type: string, description: "The id of one of the 8 latest answers of this process to /api/plan, in place of moves. The answer then has only 100 steps." }
                moves: &plannedMoves { type: array, items: { $ref: "#/components/schemas/PlannedMove" } }
      responses: &run
        "202": { description: The run as it stands now., content: { application/json: { schema: { $ref: "#/components/schemas/Run" } } } }
        default: *problem
  /api/drain:
    get:
      summary: Whether a shard is safe to remove
      security: *reading
      parameters:
        - { name: shard, in: query, required: true, schema: *string }
      responses:
        "200":
          description: The answer, and each obstacle with its remedy.
          content:
            application/json:
              schema: { type: object, properties: { shard: *string, safe_to_remove: { type: boolean }, obstacles: { type: array, items: *string }, advice: { type: array, items: *advice } } }
        default: *problem
    post:
      summary: "Empty a shard"
      description: "Without a plan or moves it makes its own plan."
      requestBody:
        required: true
        content: { application/json: { schema: { type: object, required: [shard], properties: { shard: *string, plan: *planID, moves: *plannedMoves } } } }
      responses: *run
  /api/rebalance/pause:
    post:
      summary: "Pause the rebalance"
      requestBody: &whichRun
        content:
          application/json:
            schema:
              type: object
              properties:
                expect: { type: object, description: Refuse with 409 and CHANGED unless the live run is still so., properties: { id: *integer, state: *string } }
      responses: *run
  /api/rebalance/resume:
    post: { summary: Continue a paused or stopped rebalance, requestBody: *whichRun, responses: *run }
  /api/rebalance/cancel:
    post: { summary: Abandon the moves that are not cut over, requestBody: *whichRun, responses: *run }

  /api/recover:
    post:
      summary: "As `recover`, in one pass"
      description: "It lists what has to wait, and serve continues with that."
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                bucket: *bucket
                owner: { type: string, description: "The shard that gets an unsettled bucket, whatever the epochs say." }
      responses:
        "202":
          description: What was done, and what is left.
          content:
            application/json:
              schema:
                type: object
                required: [settled, unsettled]
                properties:
                  settled: { type: array, items: { type: object, properties: { bucket: *bucket, outcome: *string } } }
                  homes:
                    type: array
                    description: The repairs of home tables that the command has made. Empty here, since serve makes them in the background.
                    items:
                      type: object
                      properties:
                        { home: *string, shard: *string, resubscribed: { type: boolean }, inserted: { type: integer }, updated: { type: integer }, deleted: { type: integer } }
                  unsettled: &unsettled { type: array, items: { $ref: "#/components/schemas/Unsettled" } }
                  obstacle: { $ref: "#/components/schemas/Refusal" }
        default: *problem
  /api/waive:
    post:
      summary: "Stop waiting for a standby"
      description: "It applies to the moves started so far, and their cleanups."
      requestBody:
        required: true
        content: &waiver
          application/json: { schema: { type: object, required: [shard, standby], properties: { shard: *string, standby: *string } } }
      responses:
        "202": { description: The waiver., content: *waiver }
        default: *problem

components:
  securitySchemes:
    token: { type: http, scheme: bearer, description: From $BUCKETSHIFT_TOKEN or --token-file. }
  responses:
    Problem:
      description: |
        400 a bad request, or an unknown bucket or shard; 401 the token; 403 a foreign Host or Origin; 404; 405;
        409 refused; 413 too large; 500 failed; 503 a server does not answer, or too many requests.
      content:
        application/json:
          schema: { type: object, required: [error, remedy], properties: { error: *string, remedy: *string, advice: *advice, option: *option } }
  schemas:
    Action:
      type: string
      enum: [retry, resume, repair, cutover, hold, move, rollback, verify, tune, pause, cancel, cleanup, force_cleanup]
      description: >
        retry starts a stopped group again, each move with the goal that it had. move queues new moves for the members that were cancelled.
        force_cleanup deletes only the copies that a cleanup has refused because they may hold a write.
    Advice:
      type: array
      description: A remedy in parts, whose texts add up to it. A part with an action or an option is a command or a flag.
      items:
        type: object
        required: [text]
        properties:
          text: *string
          action: { type: string, description: "What the command does: an action of /api/act, or recover, resume_rebalance or cancel_rebalance." }
          option: { type: string, description: The field of a request that stands for the flag. }
          value: { type: string, description: The value that the remedy gives that field. }
          imperative: { type: boolean, description: 'The text begins with "run:".' }
    Refusal:
      type: object
      nullable: true
      properties:
        status: { type: integer, description: The exit status that a command would have. }
        problem: *string
        remedy: *string
        advice: *advice
        option: *option
    Unsettled:
      type: object
      required: [bucket, shard, kind, problem, remedy]
      properties:
        bucket: *bucket
        shard: *string
        kind: { type: string, enum: [two_owners, in_doubt, no_owner, behind] }
        problem: *string
        remedy: *string
        advice: *advice
        needs_owner: { type: boolean, description: The guards show no owner; recover needs one named }
    Estimate:
      type: object
      nullable: true
      properties:
        rows: *integer
        disk_bytes: { type: integer, format: int64, description: On the target. }
        wal_bytes: { type: integer, format: int64, description: On the target. }
        seconds: { type: number }
        pause_ms: { type: number }
        bases:
          type: object
          description: What each figure rests on.
          properties: { rows: *string, disk: *string, wal: *string, time: *string, pause: *string }
    Route:
      type: object
      required: [bucket, shard, epoch, state]
      properties:
        bucket: *bucket
        shard: *string
        epoch: *integer
        state: { type: string, enum: [ACTIVE, MIGRATING, FROZEN, ""], description: "Empty if the default shard has yet to register the bucket, and otherwise:" }
        target: &maybeString { type: string, nullable: true }
    Status:
      type: object
      required: [shards, routes, moves, warnings]
      properties:
        unsettled: *unsettled
        homes:
          type: array
          description: Each shard's subscription to each home of tables. Absent without home tables.
          items:
            type: object
            required: [home, shard, state, lag_bytes, synchronous_standby]
            properties:
              home: *string
              shard: *string
              state: { type: string, enum: [current, copying, behind, not_running, disabled, stale, missing, handing_over, retired, unknown] }
              lag_bytes: { type: integer }
              problem: *string
              remedy: *string
              synchronous_standby: { type: boolean }
        shards: &strings { type: array, items: *string }
        bucket_by: { type: string, enum: [value, range, hash, schema, tables] }
        routes: *routes
        moves: *moves
        groups: *groups
        old_copies:
          type: array
          items: { type: object, properties: { shard: *string, buckets: *integer, rows: *integer, due: *integer, refused: *integer } }
        warnings: *strings
        undriven: { type: array, items: *string, description: Those of the warnings that are about a move without a driver. }
    Move:
      type: object
      required: &moveFields [id, bucket, source, target, phase, goal, live, pause_ms, rows_copied, lag_bytes, retained_wal_bytes, driver, waiting_for, error]
      properties: &moveProperties
        id: *integer
        group: { type: integer, format: int64, description: "Moves of one group share a process, a slot and a comparison. An unfinished move shows the group's figures." }
        group_size: *integer
        bucket: *bucket
        source: *string
        target: *string
        phase: &phase { type: string, enum: [queued, copying, catching_up, verifying, ready, moved, done, cancelled] }
        goal: { type: string, enum: [hold, cutover, cancel] }
        live: { type: boolean, description: "Work is left, if only to drop the slot." }
        paused: &boolean { type: boolean }
        rollback: *boolean
        pause_ms: { type: number, nullable: true, description: "How long the cutover made writers wait; null if the process died meanwhile." }
        <<: &progress # a group has these too
          rows_total: { type: integer, format: int64, description: "Rows that the copy expects." }
          rows_copied: { type: integer, format: int64, description: "Rows that had to be written." }
          rows_covered: { type: integer, format: int64, description: "How many of rows_total were copied, or were there already." }
          bytes_copied: *integer
          rows_verified: { type: integer, format: int64, description: "Rows compared so far." }
          lag_bytes: { type: integer, format: int64, description: "WAL that the target is behind; 0 while that is under 0.7 s." }
          lag_seconds: &number { type: number }
          retained_wal_bytes: { type: integer, format: int64, description: "WAL that the slot retains on the source." }
          changes_produced: *integer
          changes_applied: *integer
          dirty_keys: { type: integer, format: int64, description: "Keys that have changed since they were compared." }
          mismatches: { type: integer, format: int64, description: "Keys that differ." }
          unguarded_writes: { type: integer, format: int64, description: "Batches with a write that skipped the guard." }
          waiting_for: { type: string, nullable: true, description: "The cause of a wait, with the blocking pids." }
          remedy: { type: string, description: What you can do about waiting_for. }
          option: *option
          advice: *advice
          obstacle: { type: string, description: "What would refuse the cutover until you remove it." }
          copy_kept: { type: boolean, description: "`cancel` has left the rows on the target, since they may hold a write that the owner lacks." }
          standby_trouble: { type: string, description: "Why bulk reads have gone back from the source's standby to its primary." }
          driver: { type: object, nullable: true, description: "The `process` that is running the move and its `heartbeat`, or null.", properties: { process: *string, heartbeat: *time } }
          created_at: *time
          ended_at: *time
        comparing: { type: boolean, description: A `verify` has not finished yet. }
        error: { type: string, nullable: true, description: "Why the move stopped, or its last cutover or cancel was refused." }
        error_option: *option
        cutover_at: &maybeTime { type: string, format: date-time, nullable: true }
        history: { type: array, description: "The steps so far; only when one bucket or move is asked for.", items: { type: object, properties: { at: *time, text: *string } } }
    QueuedMove:
      type: object
      required: *moveFields
      properties:
        <<: *moveProperties
        moves: { type: array, items: { $ref: "#/components/schemas/Move" }, description: "One for each bucket of an interval. One that was refused has the id 0 and an error." }
        warnings: { type: array, items: *string, description: "What the check of a new move warns of, such as a missing index." }
    Group:
      type: object
      required: [id, source, target, live, buckets, moved, phase]
      properties: &groupProperties
        id: *integer
        source: *string
        target: *string
        live: *boolean
        buckets: *integer
        first_bucket: { type: string, nullable: true, description: "A live one. A request that acts on the whole group can name it." }
        live_buckets: *integer
        moved: *integer
        cancelled: *integer
        refused: { type: integer, description: "Not cut over, and with an error." }
        stopped: *integer
        held: *integer
        cancelling: *integer
        phase: *phase
        paused: *boolean
        admitted: { type: boolean, description: Its turn has come. }
        rollback: *boolean
        max_pause_ms: { type: number, nullable: true }
        <<: *progress
    GroupWithMembers:
      type: object
      required: [id, members, offers]
      properties:
        <<: *groupProperties
        members: { type: array, items: { $ref: "#/components/schemas/Member" } }
        offers:
          type: array
          description: The actions that it takes now, and how many buckets each would touch.
          items: { type: object, properties: { action: { $ref: "#/components/schemas/Action" }, buckets: *integer } }
    Member:
      type: object
      description: A move of a group, or with the id 0 an old copy that has no move of its own. Where members are summed up, it is the first of those that are alike.
      properties:
        id: *integer
        group: *integer
        bucket: *bucket
        source: *string
        target: *string
        phase: { type: string }
        goal: { type: string, enum: [hold, cutover, cancel] }
        live: { type: boolean }
        stopped: { type: boolean, description: An error keeps it from going on until a retry or a cancel. }
        paused: { type: boolean }
        rollback: { type: boolean }
        way_back: { type: boolean, description: It keeps the old copy of a reversible move in sync. }
        copy_kept: { type: boolean }
        failure: { $ref: "#/components/schemas/Refusal" }
        superseded: { type: boolean, description: "The bucket has had another move since this one ended, or one of its shards has been removed." }
        count: { type: integer, description: The moves that it stands for. }
        names: *names
        causes: { type: integer, description: How many different problems those moves have. }
    Report:
      type: object
      nullable: true
      properties:
        rows_compared: *integer
        rows_repaired: *integer
        truncated: { type: boolean, description: More keys may differ than are listed. }
        differences:
          type: array
          nullable: true
          items:
            type: object
            properties:
              table: *string
              key: *string
              problem: { type: string, enum: [missing, extra, different, foreign, dangling, duplicate, generated, drifted] }
              source_version: *maybeString
              target_version: *maybeString
              detail: *string
              bucket: *maybeString
    PlannedMove:
      type: object
      required: [bucket, source, target]
      properties: &plannedMove { bucket: *bucket, source: *string, target: *string, bytes: *integer, rows: *integer }
    Holding:
      type: object
      properties: { buckets: *integer, bytes: *integer, rows: *integer, writes_per_minute: *integer }
    Plan:
      type: object
      required: [by, shards, moves, bytes]
      properties:
        id: { type: string, description: "By which /api/rebalance or /api/drain runs it, whatever its size." }
        estimate: { $ref: "#/components/schemas/Estimate" }
        by: *string
        drain: *string
        spread:
          type: object
          nullable: true
          description: The largest distance of a shard from its even share, as a fraction of that share.
          properties: { threshold: *number, before: *number, after: *number }
        shards:
          type: array
          items:
            type: object
            properties:
              name: *string
              before: { $ref: "#/components/schemas/Holding" }
              after: { $ref: "#/components/schemas/Holding" }
              needs_bytes: *integer
        splits:
          type: array
          description: They follow from the ends of the moves' intervals.
          items: { type: object, properties: { bucket: *bucket, shard: *string, into: *strings } }
        moves: *plannedMoves
        bytes: *integer
        estimated_seconds: *number
        estimate_measured: *boolean
        sampled: *boolean
        notes: *strings
        shortfall: { type: string, description: Why the spread stays above the threshold. }
    Run:
      type: object
      nullable: true
      required: [id, state, live, steps]
      properties:
        id: *integer
        state: { type: string, enum: [running, paused, stopped, cancelling, done, cancelled] }
        live: *boolean
        drain: *maybeString
        canary:
          type: object
          properties:
            bucket: *maybeString
            pause_ms: &maybeNumber { type: number, nullable: true }
            latency_ms: *maybeNumber
            max_pause_ms: *number
            max_latency_ms: *number
        moves_total: *integer
        moves_done: *integer
        moves_skipped: *integer
        bytes_total: *integer
        bytes_done: *integer
        failure: { $ref: "#/components/schemas/Refusal" }
        error: *maybeString
        created_at: *time
        ended_at: *maybeTime
        steps:
          type: array
          items:
            type: object
            properties:
              <<: *plannedMove
              "n": *integer
              state: { type: string, enum: [pending, moving, done, skipped] }
              move_id: { type: integer, format: int64, nullable: true }
              phase: *maybeString
              pause_ms: *maybeNumber
              note: *maybeString
