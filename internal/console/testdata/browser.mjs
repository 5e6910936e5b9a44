// Uses the console in Chromium, against the server that TestInChromium has started.
import assert from "node:assert/strict";
import { execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { after, test } from "node:test";
import { setTimeout as pause } from "node:timers/promises";
import { promisify } from "node:util";
import { chromium } from "playwright-core";

const { PROGRAM, CHROMIUM, SERVER, HOSTILE, SCRATCH } = process.env;
const shown = HOSTILE.replace("\u202e", "\\u202e");
const patience = 120_000;

const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
after(() => browser.close());

const airlock = async (...args) => (await promisify(execFile)(PROGRAM, args, { cwd: SCRATCH, maxBuffer: 64 << 20 })).stdout;

/** Starts a command that lasts as long as the test, and returns its first line. */
async function background(t, ...args) {
  const child = spawn(PROGRAM, args, { cwd: SCRATCH, stdio: ["ignore", "pipe", "ignore"] });
  t.after(() => child.kill());
  return String(await once(child.stdout, "data")).trim();
}

async function eventually(what, condition) {
  for (const deadline = Date.now() + patience; !(await condition()); await pause(50)) assert.ok(Date.now() < deadline, `waited in vain for ${what}`);
}

/** Opens a browser of its own. The test fails if a page throws, opens an alert or breaks its own security policy. */
async function open(t) {
  const context = await browser.newContext({ baseURL: SERVER });
  context.setDefaultTimeout(patience);
  const [page, trouble] = [await context.newPage(), []];
  page.on("pageerror", (error) => trouble.push(error.message));
  page.on("dialog", (dialog) => (trouble.push(dialog.message()), dialog.dismiss()));
  page.on("console", (message) => /Content Security Policy|Trusted/.test(message.text()) && trouble.push(message.text()));
  t.after(async () => {
    await context.close();
    assert.deepEqual(trouble, []);
  });
  const see = (selector, text) => page.locator(selector, { hasText: text }).first().waitFor();
  const press = (name) => page.getByRole("button", { name, exact: true }).click();
  const follow = (name) => page.getByRole("link", { name }).last().click();
  const saved = async (name) => readFile(await (await Promise.all([page.waitForEvent("download"), follow(name)]))[0].path(), "utf8");
  return { context, page, trouble, see, press, follow, saved };
}

/** Signs a new user in. Their `cli` is the command line, with their token. */
async function visit(t, user) {
  const token = (await airlock("token", "create", "--user", user)).trim();
  await airlock("remote", "add", user, SERVER, "--token", token);
  const visitor = await open(t);
  await visitor.page.goto("/");
  await visitor.page.getByLabel("Token").fill(token);
  await visitor.page.keyboard.press("Enter");
  await visitor.see("h1", "Sessions");
  const cli = (...args) => airlock("--remote", user, ...args);
  return { ...visitor, token, cli, create: async (...args) => (await cli("create", "--empty", ...args)).trim() };
}

test("a sign-in keeps the token from scripts, and ends when it is revoked or left", async (t) => {
  const { context, page, see, press, token } = await visit(t, "signer");
  const [cookie] = await context.cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite], [true, "Strict"]);
  const readable = await page.evaluate(() => document.cookie + JSON.stringify(localStorage) + document.querySelector("[name=token]").value);
  assert.ok(!readable.includes(token) && !readable.includes(cookie.value) && !cookie.value.includes(token));

  await press("Sign out");
  await page.getByLabel("Token").fill("airlock_wrong");
  assert.deepEqual(await context.cookies(), []);
  await press("Sign in");
  await see("#refusal", "not one of this server's");
  await page.getByLabel("Token").fill(` ${token} `);
  await press("Sign in");
  await see("h2", "No sessions yet");

  await airlock("token", "revoke", "--user", "signer");
  await see("#refusal", "revoked");
  assert.equal(await page.locator("#view").innerHTML(), "");
});

test("a session is started, watched, pinned, parked and removed", async (t) => {
  const { page, see, press, follow, saved, cli, create } = await visit(t, "starter");
  await create("--name", "taken");
  await see("tr", /taken[^]*ready/);

  await follow("New session");
  await see("h1", "New session");
  assert.deepEqual(await page.locator("select option").allTextContents(), ["The profile's", "native", "The profile's", "host"]);
  assert.deepEqual(await page.locator(".choice b").allTextContents(), ["default", "small"]);
  await page.getByLabel("Name").fill("taken");
  await page.getByLabel("small").check();
  await page.getByLabel("Setup").fill("echo setting-$((1+1))\nsleep 600");
  await press("Start session");
  await see("[role=alert]", "already a session named");
  await page.getByLabel("Name").fill("slow");
  await page.locator("[name=image] option").last().evaluate((option) => Object.assign(option, { value: "registry.invalid/other", selected: true }));
  await press("Start session");
  await see("[role=alert]", "registry.invalid/other");
  await page.locator("[name=image]").selectOption("");
  await press("Start session");
  await see(".log", "setting-2");
  await see("[aria-current=step]", "Setup");
  await see("#controls", "512 MiB");
  await press("Remove…");
  await press("Remove");
  await see("h1", "Sessions");

  await create("--name", "work", "--setup", "seq 9 > f");
  await follow("work");
  await see(".stages", /Start sandbox[^]*Setup/);
  await see("#controls li", /isolation[^]*enforced/);
  await cli("exec", "work", "--detach", "--", "sh", "-c", "echo first-$((1+1)); until [ -e /tmp/go ]; do sleep .05; done; printf '\\033[31mlast\\n'; exit 3");
  await see(".log", "first-2");
  await page.locator(".sources a").first().click();
  await cli("exec", "work", "--", "sh", "-c", "touch /tmp/go; sed -i s/5/five/ f; curl -s http://blocked.invalid/; true");
  await see(".log .red", "last");
  await see(".sources [aria-current]", "exit 3");
  assert.equal(await saved("Download"), "first-2\n\x1b[31mlast\n");

  await follow("Network");
  await see("tr", /--allow blocked.invalid[^]*denied/);
  await follow("Changes");
  await see(".diff .add", "5five");
  assert.equal(await saved("Download patch"), await cli("diff", "work"));

  await press("Pin");
  await see("#heading .tag", "pinned");
  await press("Park");
  await see("#heading .state", "parked");
  const status = JSON.parse(await cli("status", "work", "--json"));
  assert.deepEqual([status.state, status.pinned], ["parked", true]);
  await follow("Events");
  await see("li", "session parked");
  await press("Remove…");
  await press("Remove");
  await see("dialog [role=alert]", "changes that were not applied");
  await page.getByLabel("Also drop").check();
  await press("Remove");
  await see("h1", "Sessions");
  assert.deepEqual(JSON.parse(await cli("ls", "--all", "--json")).map((s) => s.name), ["taken"]);
});

test("what a sandbox or a model wrote stays text, on every page and at any width", async (t) => {
  const { page, trouble, see, cli, create } = await visit(t, "reader");
  const id = await create();
  await cli("ask", id, HOSTILE);
  await cli("exec", id, "--", "sh", "-c", `echo "$1" | tee "$1"; printf %0500d 0 | tee $(printf %0200d 0)`, "sh", HOSTILE);
  const at = `/sessions/${id}`;
  const pages = {
    [at]: [".log", ".sources"],
    [`${at}/changes`]: [".path", ".diff .add"],
    [`${at}/changes?file=${encodeURIComponent(HOSTILE)}`]: [".diff .add"],
    [`${at}/turns`]: [".prompt", ".subject", ".answer"],
    "/turns": [".answer"],
    [`/sessions/${encodeURIComponent(HOSTILE)}`]: [],
    [`/?q=${encodeURIComponent(HOSTILE)}`]: [],
    ...Object.fromEntries(["/", "/new", "/usage", `${at}/network`, `${at}/events`].map((path) => [path, []])),
  };
  await page.setViewportSize({ width: 340, height: 700 });
  for (const [path, selectors] of Object.entries(pages)) {
    await page.goto(path);
    await see("#bar");
    for (const selector of selectors) await see(selector, selector === ".sources" ? "<img src=x" : shown);
    assert.equal(await page.locator("#view :is(img, script)").count(), 0, path);
    assert.ok(await page.evaluate(() => !document.body.textContent.includes("\u202e") && document.documentElement.scrollWidth <= innerWidth), path);
  }

  await page.goto(`${at}/turns`);
  await page.locator("summary", { hasText: "run_command" }).click();
  await see("details[open] pre", "42");
  await page.goto("/usage");
  await see(".totals [aria-current]", "$2.20");
  assert.match(await page.locator(".chart rect title").textContent(), /reader: \$2\.20/);
  assert.deepEqual(trouble, []);

  // Should markup ever get through, the policy is a second wall.
  const ran = await page.evaluate(async () => {
    const refused = (act) => Promise.resolve().then(act).then(() => false, () => true);
    return [
      await refused(() => (document.body.innerHTML = "<b>")),
      await refused(() => (document.createElement("script").text = "1")),
      await refused(() => trustedTypes.createPolicy("mine", {})),
      await refused(() => fetch("data:,")),
    ];
  });
  assert.deepEqual(ran, [true, true, true, true]);
  await page.route("**/console/views/**", (route) => route.fulfill({ body: JSON.stringify({ html: `<img src="data:," onerror="alert(1)">` }) + "\n" }));
  await page.reload();
  await eventually("the handler's refusal", () => trouble.some((text) => /inline event handler/.test(text)));
  await page.close();
  assert.ok(!trouble.splice(0).includes("1"));
});

test("a sandbox's page on another port gets nowhere, though it is sent the cookie", async (t) => {
  const { context, page, trouble, token, cli, create } = await visit(t, "forwarder");
  const id = await create();
  const echo = `
import http.server as s
class H(s.BaseHTTPRequestHandler):
    def do_GET(r):
        r.send_response(200); r.send_header("Content-Type", "text/html"); r.end_headers(); r.wfile.write(r.headers.get("Cookie", "").encode())
s.ThreadingHTTPServer(("127.0.0.1", 8000), H).serve_forever()`;
  await cli("exec", id, "--detach", "--", "python3", "-c", echo);
  const site = `http://${await background(t, "forward", id, "0:8000")}/console/`;
  await eventually("the sandbox's server", () => fetch(site).then(() => true, () => false));
  await page.goto(site);
  const cookie = await page.locator("body").textContent();
  assert.ok(cookie.includes((await context.cookies())[0].value) && !cookie.includes(token));
  const [view, park] = [`${SERVER}/console/views/`, `${SERVER}/console/views/sessions/${id}/park`];
  assert.equal((await fetch(view, { headers: { cookie } })).status, 401);
  assert.equal((await fetch(park, { method: "POST", headers: { cookie } })).status, 401);

  const got = await page.evaluate(async ([view, park, server]) => {
    await fetch(park, { method: "POST", mode: "no-cors", credentials: "include" }).catch(() => {});
    const frame = Object.assign(document.createElement("iframe"), { src: server });
    await new Promise((loaded) => ((frame.onload = loaded), document.body.append(frame)));
    return [localStorage.length, await fetch(view, { credentials: "include" }).then(() => "read", () => "refused")];
  }, [view, park, SERVER]);
  assert.deepEqual(got, [0, "refused"]);
  await eventually("the frame's refusal", () => trouble.some((text) => text.includes("frame-ancestors")));
  trouble.length = 0;
  assert.equal(JSON.parse(await cli("status", id, "--json")).state, "running");
});

test("thousands of sessions, a huge diff and a flood make small pages, and the keyboard reaches them", async (t) => {
  const { page, see, follow, saved, cli, create } = await visit(t, "crowd");
  const nodes = () => page.locator("#view *").count();
  await see(".segments", "All 5,000");
  assert.equal(await page.locator("tbody tr").count(), 50);
  await follow("Older");
  await see("tbody tr:first-child", "crowd-4950");
  await page.keyboard.press("/");
  await page.keyboard.type("CROWD-1234");
  await see(".segments", /All 1(?![,\d])/);
  await page.keyboard.press("Tab");
  const id = await create("--name", "crowd-1234-too");
  await see("tbody tr:first-child", "crowd-1234-too");
  await page.keyboard.press("Enter"); // the focus has stayed on its row
  await see("h1", /^crowd-1234$/);
  await page.goBack();
  await see("tbody tr", "crowd-1234-too");

  await cli("exec", id, "--", "sh", "-c", "seq 200000 > big; for i in $(seq 1000); do echo $i > f$i; done; for i in 1 2 3 4 5 6 7 8 9; do seq 900 > c$i; done");
  await page.goto(`/sessions/${id}/changes`);
  await see(".pager", "Files 1–50 of 1,010");
  assert.ok((await nodes()) < 10_000);
  assert.ok((await saved("Download patch")) === (await cli("diff", id)));
  await follow("199,701 more lines");
  await see(".pager", "Lines 1–2,000 of 200,001");
  await follow("Next");
  await see(".diff .add:first-child", /^20002000$/);

  await page.goto(`/sessions/${id}`);
  await cli("exec", id, "--detach", "--", "sh", "-c", "seq 10000000; echo the-end");
  await see(".log", /10000000\nthe-end/);
  const log = await page.locator(".log").evaluate((log) => [log.textContent.length, log.scrollHeight - log.scrollTop - log.clientHeight]);
  assert.ok(log[0] < 70_000 && log[1] < 2, String(log));

  const background = () => page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor);
  const light = await background();
  await page.emulateMedia({ colorScheme: "dark" });
  assert.notEqual(await background(), light);
});

test("the link of `airlock console` signs one browser in", async (t) => {
  await airlock("create", "--empty", "--name", "own");
  const link = await background(t, "console");
  const [first, second] = [await open(t), await open(t)];
  await first.page.goto(link);
  await first.follow("own");
  await first.press("Park");
  await first.see("#heading .state", "parked");
  await first.page.goto(link);
  await first.see("tr", "own");
  assert.ok(!first.page.url().includes("#"));
  await second.page.goto(link);
  await second.see("#refusal", "used already");
});
