import { readFileSync, readdirSync } from "node:fs";
import { test } from "node:test";
import { assert } from "./support.mjs";

const read = (path) => readFileSync(new URL(path, import.meta.url), "utf8");

// So that a new release of an SDK cannot bring a method that nobody has tried.
test("the tests and the compatibility table name every public method", () => {
  const tests = readdirSync(import.meta.dirname).map((name) => read(name)).join("");
  const table = read("../../../docs/e2b.md").split("## Compatibility")[1];
  const classes = {
    e2b: ["Sandbox", "SandboxApi", "Filesystem", "Commands", "Pty", "Git", "CommandHandle", "CommandInputHandle", "WatchHandle", "TemplateBase", "Volume", "Secret"],
    "@e2b/code-interpreter": ["Sandbox"],
  };
  // These, and the methods that describe a template's steps, call no server.
  const local = ["toJSON", "toDockerfile", "fill", "iamToken"];
  for (const [sdk, names] of Object.entries(classes)) {
    const types = read(`../../../node_modules/${sdk}/dist/index.d.ts`);
    for (const name of names) {
      const [body] = types.match(new RegExp(`^(export )?declare class ${name}\\b[^]*?^}`, "m"));
      const methods = [...body.matchAll(/^ {2}(static )?(?!constructor)(\w+)[(<]/gm)]
        .flatMap(([, isStatic, method]) => (local.includes(method) || (name === "TemplateBase" && !isStatic) ? [] : method));
      assert.notDeepEqual(methods, [], name);
      assert.deepEqual(methods.filter((method) => !tests.includes(`.${method}(`)), [], `untested in ${name}`);
      if (!/Git|Handle|Volume|Secret/.test(name)) assert.deepEqual(methods.filter((method) => !new RegExp(`[\`.]${method}\``).test(table)), [], `not in the table, of ${name}`);
    }
  }
});
