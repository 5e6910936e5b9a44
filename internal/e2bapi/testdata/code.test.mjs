import { test } from "node:test";
import { NotFoundError, Sandbox, TimeoutError } from "@e2b/code-interpreter";
import { assert, create, eventually, patience } from "./support.mjs";

test("runs keep their state and report everything", async (t) => {
  const sandbox = await create(t, { envs: { A: "sandbox" } }, Sandbox);
  await sandbox.runCode("import os, sys; x = 20");
  const heard = [];
  const callbacks = Object.fromEntries(["onStdout", "onStderr", "onResult", "onError"].map((name) => [name, () => heard.push(name)]));
  const run = await sandbox.runCode("print('é世😀', os.getcwd(), os.environ['A'], os.environ['B']); print('oh', file=sys.stderr); x + 1", { envs: { B: "run" }, ...callbacks });
  assert.deepEqual([run.text, run.logs, run.executionCount], ["21", { stdout: ["é世😀 /home/user sandbox run\n"], stderr: ["oh\n"] }, 2]);
  const { error } = await sandbox.runCode("1/0", callbacks);
  assert.deepEqual([error.name, error.value, error.traceback.includes("1/0")], ["ZeroDivisionError", "division by zero", true]);
  assert.deepEqual(heard.sort(), ["onError", "onResult", "onStderr", "onStdout"]);
  assert.equal((await sandbox.runCode("'世' * 200_000")).text, "世".repeat(200_000));
  assert.deepEqual((await sandbox.runCode("{'a': [1]}")).results[0].json, { a: [1] });

  await sandbox.runCode("const y = await Promise.resolve(2)", { language: "js" });
  assert.equal((await sandbox.runCode("y * 2", { language: "javascript" })).text, "4");
  assert.deepEqual((await sandbox.runCode("echo $A", { language: "bash" })).logs.stdout, ["sandbox\n"]);
  await assert.rejects(sandbox.runCode("1", { language: "r" }), /no language/);
});

test("rich results", async (t) => {
  const sandbox = await create(t, {}, Sandbox);
  const { results, error } = await sandbox.runCode("import matplotlib.pyplot as plt, pandas\nplt.plot([1, 2])\nplt.show()\npandas.DataFrame({'a': [1, 2]})", { timeoutMs: patience });
  assert.ifError(error);
  assert.equal(Buffer.from(results[0].png, "base64").toString("latin1", 1, 4), "PNG");
  assert.deepEqual([results[0].isMainResult, results[1].isMainResult, results[1].data], [false, true, { a: [1, 2] }]);
  assert.match(results[1].html, /<table/);
  assert.partialDeepStrictEqual(results[0].chart, { type: "line", x_scale: "linear", elements: [{ label: "Line 0", points: [[0, 1], [1, 2]] }] });

  const figure = await sandbox.runCode(`
import datetime
f, (a, b, c, d, e, g) = plt.subplots(6)
f.suptitle("All")
a.bar(["x", "y"], [3, 4], label="sold"); a.set_ylabel("Price (EUR)")
b.pie([1, 3], labels=["p", "q"])
c.scatter([datetime.date(2020, 1, 2)], [5])
d.boxplot([[1, 2, 3, 4, 50], [7, 7]], showmeans=True); d.set_xticklabels(["wide", "flat"])
e.boxplot([1, 2, 3], vert=False, patch_artist=True); e.set_xlabel("Score")
g.imshow([[1]]); g.axhline(0);`);
  assert.partialDeepStrictEqual(figure.results[0].chart, {
    type: "superchart",
    title: "All",
    elements: [
      { type: "bar", y_unit: "EUR", x_scale: "categorical", elements: [{ label: "y", value: 4, group: "sold" }] },
      { type: "pie", elements: [{ label: "p", angle: 90, radius: 1 }] },
      { type: "scatter", x_scale: "datetime", elements: [{ points: [["2020-01-02T00:00:00+00:00", 5]] }] },
      { type: "box_and_whisker", elements: [{ label: "wide", min: 1, first_quartile: 2, median: 3, third_quartile: 4, max: 4, outliers: [50] }, { label: "flat", median: 7 }] },
      { type: "box_and_whisker", y_label: "Score", elements: [{ min: 1, first_quartile: 1.5, median: 2, third_quartile: 2.5, max: 3 }] },
      { type: "unknown" },
    ],
  });

  const bars = await sandbox.runCode(`
f, (a, b, c) = plt.subplots(3)
a.bar(["x", "y"], [1, 2]); a.bar(["y", "x"], [3, 4]); a.bar(["z"], [5])
b.barh([2020, 2021], [1, 2])
c.bar([-0.2, 0.8], [1, 2], 0.4); c.set_xticks([0, 1, 2], ["p", "q", "r"]);`);
  assert.deepEqual(bars.results[0].chart.elements.map((chart) => chart.elements.map(({ label }) => label).join()), ["x,y,y,x,z", "2020,2021", "p,q"]);
});

test("code runs as root, and may be written for a notebook", async (t) => {
  const sandbox = await create(t, {}, Sandbox);
  await sandbox.commands.run("site=$(python -m site --user-site); mkdir -p $site; echo v = 1 >$site/mine.py");
  assert.equal((await sandbox.runCode("import os, mine; os.mkdir('/data'); os.getuid(), mine.v, os.environ['E2B_SANDBOX_ID']")).text, `(0, 1, '${sandbox.sandboxId}')`);
  const { results, error } = await sandbox.runCode(`
from IPython.display import Image, Markdown, display
from IPython.core.display import HTML
import matplotlib; matplotlib.use("Agg")
import matplotlib.pyplot as plt, PIL.Image
display(HTML("<b>"), Markdown("# a")); display({"text/latex": "x"}, raw=True)
PIL.Image.new("L", (1, 1)).show()
plt.plot([1]); plt.savefig("a.png"); plt.close()
%matplotlib inline
plt.plot([2]); plt.show()
Image("a.png")`, { timeoutMs: patience });
  assert.ifError(error);
  assert.deepEqual(results.map((result) => result.formats()[0]), ["html", "markdown", "latex", "png", "png", "png", "png"]);
  assert.deepEqual([results[0].html, results[5].chart.type, results[6].png], ["<b>", "line", Buffer.from(await sandbox.files.read("a.png", { format: "bytes" })).toString("base64")]);
  assert.equal((await (await create(t, { template: "small" }, Sandbox)).runCode("whoami", { language: "bash" })).logs.stdout[0], "user\n");
});

test("contexts", async (t) => {
  const sandbox = await create(t, {}, Sandbox);
  const context = await sandbox.createCodeContext({ cwd: "/tmp" });
  assert.deepEqual((await sandbox.listCodeContexts()).map(({ language, cwd }) => language + cwd), ["python/home/user", "javascript/home/user", "python/tmp"]);
  assert.equal((await sandbox.runCode("import os; x = 1; os.getcwd()", { context })).text, "/tmp");
  assert.equal((await sandbox.runCode("x")).error.name, "NameError");
  assert.equal((await sandbox.runCode("x", { context: (await sandbox.listCodeContexts())[2] })).text, "1");
  await sandbox.restartCodeContext(context);
  assert.equal((await sandbox.runCode("x", { context })).error.name, "NameError");
  await sandbox.removeCodeContext(context.id);
  for (const call of [() => sandbox.runCode("1", { context }), () => sandbox.removeCodeContext(context), () => sandbox.restartCodeContext(context)]) {
    await assert.rejects(call, NotFoundError);
  }
  assert.deepEqual(await sandbox.commands.list(), []);
});

test("state survives a timeout and a pause, or its loss is told", async (t) => {
  const sandbox = await create(t, {}, Sandbox);
  await sandbox.runCode("x = 1");
  await assert.rejects(sandbox.runCode("while True: pass", { timeoutMs: 300 }), TimeoutError);
  await sandbox.pause();
  await sandbox.connect();
  assert.deepEqual((await sandbox.runCode("print(x)")).logs, { stdout: ["1\n"], stderr: [] });
  await sandbox.pause({ mode: "filesystem" });
  await sandbox.connect();
  assert.match((await sandbox.runCode("1")).logs.stderr[0], /restarted, state lost/);

  let begun = false;
  const doomed = assert.rejects(sandbox.runCode("import time; print(); time.sleep(600)", { onStdout: () => (begun = true) }), /killed/);
  await eventually(() => begun);
  await sandbox.kill();
  await doomed;
});
