// Adds the order whose id is on each line of input, and prints how many the bucket then has.

import { createInterface } from 'node:readline'
import { Shards } from '../../../examples/node/shards.js'

const shards = new Shards(JSON.parse(process.env.SHARDS))
for await (const id of createInterface({ input: process.stdin })) {
  await shards.transaction('42', (client) => client.query('INSERT INTO orders (id, bucket) VALUES ($1, 42)', [id]), { retryForMs: 90_000 })
  const { rows } = await shards.transaction('42', (client) => client.query('SELECT count(*) FROM orders WHERE bucket = 42'), { readOnly: true })
  console.log(rows[0].count)
}
await shards.end()
