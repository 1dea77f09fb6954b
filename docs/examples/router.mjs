// Runs each transaction on the shard that owns its key. Needs pg.
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

export const checks = `shardstream__app_${process.env.PIPELINE}`;
export const pools = Object.fromEntries(String(process.env.SHARDS).split(" ").map((name) => [name,
  new pg.Pool({ connectionString: process.env[`${name.toUpperCase()}_URL`] })
    .on("connect", (client) => client.on("error", console.error)).on("error", () => {})]));
/** @type {Map<string, string>} */
const owners = new Map();

/** @type {(key: string) => Promise<string>} */
async function route(key) {
  const url = `http://${process.env.API}/v1/route?key=${encodeURIComponent(key)}`;
  const answer = await fetch(url, { signal: AbortSignal.timeout(5000) });
  if (!answer.ok) throw new Error(await answer.text());
  return /** @type {{routes: {write: string}[]}} */ (await answer.json()).routes[0].write;
}

/** @type {<T>(key: string, work: (client: pg.PoolClient) => Promise<T>) => Promise<T>} */
export async function transact(key, work) {
  for (let shard = owners.get(key) ?? await route(key), deadline = Date.now() + 30_000; ; await sleep(5)) {
    const client = await pools[shard].connect().catch((error) => { owners.delete(key); throw error; });
    try {
      await client.query("BEGIN");
      await client.query(`SELECT ${checks}.require_owner($1)`, [key]);
      owners.set(key, shard);
      const result = await work(client);
      await client.query("COMMIT");
      return result;
    } catch (error) {
      await client.query("ROLLBACK").catch(() => {});
      if (!(error instanceof pg.DatabaseError) || error.code !== "SS421") throw error;
      const { owner, epoch } = JSON.parse(error.detail ?? "{}");
      if (!owner || !epoch || Date.now() > deadline) throw error;
      shard = owner;
    } finally {
      client.release();
    }
  }
}
