// Does one job through the E2B SDK for each line of input, and prints the milliseconds that it took.
import assert from "node:assert/strict";
import { createInterface } from "node:readline";
import { Sandbox } from "@e2b/code-interpreter";

const GIB = 2 ** 30;
const standing = await Sandbox.create({ timeoutMs: 3_600_000 });
await standing.runCode("x = 41");

async function* gibibyte() {
  const piece = new Uint8Array(2 ** 20).fill(7);
  for (let sent = 0; sent < GIB; sent += piece.length) yield piece;
}

// A job may return what is left to do once the clock has stopped.
const jobs = {
  async create() {
    const sandbox = await Sandbox.create();
    assert.equal((await sandbox.commands.run("echo ok")).stdout, "ok\n");
    return () => sandbox.kill();
  },
  async code() {
    assert.equal((await standing.runCode("x + 1")).text, "42");
  },
  async coldCode() {
    await standing.restartCodeContext("python");
    assert.equal((await standing.runCode("x = 41; x + 1")).text, "42");
  },
  async upload() {
    await standing.files.write("large", gibibyte());
  },
  async download() {
    let received = 0;
    for await (const piece of await standing.files.read("large", { format: "stream" })) received += piece.length;
    assert.equal(received, GIB);
  },
};

// Node compiles the SDK as it goes. An application has that behind it, and Docker's client is in Go.
for (let round = 0; round < 100; round++) await Promise.all([jobs.code(), standing.commands.run("true"), standing.getInfo()]);

for await (const job of createInterface({ input: process.stdin })) {
  const started = performance.now();
  const afterwards = await jobs[job]();
  const took = performance.now() - started;
  await afterwards?.();
  console.log(took);
}
await standing.kill();
