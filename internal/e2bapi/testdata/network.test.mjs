import { once } from "node:events";
import http from "node:http";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { Sandbox } from "e2b";
import { assert, create, eventually, sh } from "./support.mjs";

const port = process.env.OUTSIDE_PORT;
const [usual, extra] = [`usual.test:${port}`, `extra.test:${port}`];
const reached = (sandbox) => sh(sandbox, `for host in usual extra; do curl -s $host.test:${port} >/dev/null && echo $host; done | xargs`);

test("the profile is the ceiling on egress", async (t) => {
  assert.equal(await reached(await create(t, { allowInternetAccess: true })), "");
  await assert.rejects(Sandbox.create({ network: { allowOut: ["other.test"] } }), /profile "default" does not let callers open .* other.test/);
  assert.equal(await reached(await create(t, { template: "online", allowInternetAccess: false })), "");

  const sandbox = await create(t, { template: "online", network: { allowOut: [extra], denyOut: ({ allTraffic }) => [allTraffic] } });
  assert.equal(await reached(sandbox), "extra");
  for (const [update, expected] of [[{}, "usual"], [{ allowOut: [extra] }, "usual extra"], [{ denyOut: [usual] }, ""], [{ allowInternetAccess: false, allowOut: [usual] }, "usual"]]) {
    await sandbox.updateNetwork(update);
    assert.equal(await reached(sandbox), expected, JSON.stringify(update));
  }
  await assert.rejects(Sandbox.updateNetwork(sandbox.sandboxId, { allowOut: ["0.0.0.0/0"] }), /does not let callers/);
  assert.partialDeepStrictEqual(await sandbox.getInfo(), { allowInternetAccess: false, network: { allowOut: [usual] } });
});

const SERVER = `
const server = require("http").createServer((request, response) => response.end(JSON.stringify([request.url, request.headers])));
server.on("upgrade", (request, socket) => {
  const accept = require("crypto").createHash("sha1").update(request.headers["sec-websocket-key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").digest("base64");
  socket.write("HTTP/1.1 101 OK\\r\\nUpgrade: websocket\\r\\nConnection: Upgrade\\r\\nSec-WebSocket-Accept: " + accept + "\\r\\n\\r\\n");
  socket.once("data", (frame) => socket.write(Buffer.from([0x81, 1, (frame[6] ^ frame[2]) + 1])));
}).listen(8000, "127.0.0.1", () => console.log("up"));`;

async function serving(t, options) {
  const sandbox = await create(t, options);
  await sandbox.files.write("server.js", SERVER);
  const server = await sandbox.commands.run("node server.js", { background: true });
  await eventually(() => server.stdout);
  await server.disconnect();
  return sandbox;
}

async function get(headers, path = "/") {
  const [response] = await once(http.get(process.env.E2B_SANDBOX_URL + path, { headers, agent: false }), "response");
  return { status: response.statusCode, body: JSON.parse(await text(response)) };
}

test("ports need the traffic token", async (t) => {
  const sandbox = await serving(t, { network: { maskRequestHost: "app.test:${PORT}" } });
  const token = { "E2B-Traffic-Access-Token": sandbox.trafficAccessToken };
  const routing = { "E2b-Sandbox-Id": sandbox.sandboxId, "E2b-Sandbox-Port": "8000" };
  for (const route of [routing, { host: sandbox.getHost(8000) }]) {
    assert.equal((await get(route)).status, 403);
    const [url, headers] = (await get({ ...route, ...token }, "/v1/sessions//x?a=b;c")).body;
    assert.deepEqual([url, headers.host], ["/v1/sessions//x?a=b;c", "app.test:8000"]);
    assert.doesNotMatch(JSON.stringify(headers), /e2b-/);
  }
  const closed = await get({ host: sandbox.getHost(8001), ...token });
  assert.deepEqual([closed.status, /port is not open/.test(closed.body.message)], [502, true]);

  const socket = new WebSocket(process.env.E2B_SANDBOX_URL.replace("http", "ws"), { headers: { ...routing, ...token } });
  await once(socket, "open");
  socket.send("a");
  assert.equal((await once(socket, "message"))[0].data, "b");
  await Promise.all([once(socket, "close"), sandbox.kill()]);
});

test("a profile may make ports public, and traffic resumes a sandbox", async (t) => {
  await assert.rejects(Sandbox.create({ network: { allowPublicTraffic: true } }), /public_traffic/);
  const shut = await create(t, { template: "public", network: { allowPublicTraffic: false } });
  assert.equal((await get({ host: shut.getHost(8000) })).status, 403);

  const open = await serving(t, { template: "public", lifecycle: { onTimeout: "pause", autoResume: true } });
  await open.pause();
  assert.equal((await get({ host: open.getHost(8000) })).body[1].host, open.getHost(8000));
  assert.equal((await get({ host: open.getHost(49983) }, "/files?path=server.js")).status, 401);
  assert.equal((await get({ host: open.getHost(49999) }, "/contexts")).status, 401);
});

test("a port may speak TLS", async (t) => {
  const sandbox = await create(t, { network: { httpsPorts: [8443] } });
  await sh(sandbox, "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=x -keyout pem -out pem");
  const script = `p=fs.readFileSync("pem");https.createServer({key:p,cert:p},(_,r)=>r.end("7")).listen(8443,()=>console.log("up"))`;
  const server = await sandbox.commands.run(`node -e '${script}'`, { background: true });
  await eventually(() => server.stdout);
  await server.disconnect();
  assert.equal((await get({ host: sandbox.getHost(8443), "E2B-Traffic-Access-Token": sandbox.trafficAccessToken })).body, 7);
});
