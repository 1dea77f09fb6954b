// Answers each line of standard input, a JSON request, with the first column of its rows or with its SQLSTATE.
import { createInterface } from "node:readline";
import pg from "pg";
import { transact } from "./router.mjs";

for await (const line of createInterface({ input: process.stdin })) {
  /** @type {{key: string, statements: string[]}} */
  const request = JSON.parse(line);
  try {
    const rows = await transact(request.key, async (client) => {
      const found = [];
      for (const text of request.statements) {
        found.push(...(await client.query({ text, rowMode: "array" })).rows.map((row) => String(row[0])));
      }
      return found;
    });
    console.log(JSON.stringify({ rows }));
  } catch (error) {
    console.log(JSON.stringify({ error: error instanceof pg.DatabaseError ? error.code : String(error) }));
  }
}
