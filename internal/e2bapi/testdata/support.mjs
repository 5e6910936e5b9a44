import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import * as e2b from "e2b";

export { assert, sleep };

/** For what may take longer than the SDKs' minute on an overloaded machine. */
export const patience = 240_000;

/** Makes a sandbox that is killed when the test ends. */
export async function create(t, options = {}, Sandbox = e2b.Sandbox) {
  const sandbox = await Sandbox.create(options);
  t.after(() => sandbox.kill());
  return sandbox;
}

export async function sh(sandbox, command, options) {
  return (await sandbox.commands.run(command, options)).stdout.trimEnd();
}

export async function eventually(condition) {
  for (const deadline = Date.now() + patience; !(await condition()); await sleep(20)) {
    assert(Date.now() < deadline, `waited in vain for ${condition}`);
  }
}

export async function all(paginator) {
  const items = [];
  while (paginator.hasNext) items.push(...(await paginator.nextItems()));
  return items;
}
