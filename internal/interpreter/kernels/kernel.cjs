// The JavaScript and TypeScript kernel; protocol.go describes what it speaks.
// V8's REPL mode gives it top-level await and lets a run declare a name again.
"use strict";

const fs = require("node:fs");
const inspector = require("node:inspector");
const modules = require("node:module");
const net = require("node:net");
const util = require("node:util");
const vm = require("node:vm");

const PAYLOAD = 4000;
const typescript = process.argv[1] === "typescript";

// The code gets an empty stdin.
const input = new net.Socket({ fd: fs.openSync("/dev/stdin", "r"), readable: true, writable: false });
fs.closeSync(0);
fs.openSync("/dev/null", "r");
for (const stream of [process.stdout, process.stderr]) {
  Reflect.get(stream, "_handle").setBlocking(true); // so that output keeps its place among the records
}

const session = new inspector.Session();
session.connect();

/** What evaluated code can reach of the kernel. */
const bridge = { /** @type {unknown} */ value: undefined, call() {}, import: (/** @type {string} */ name) => import(name) };
const BRIDGE = 'globalThis[Symbol.for("airlock")]';
Reflect.set(globalThis, Symbol.for("airlock"), bridge);
const callBridge = new vm.Script(`${BRIDGE}.call()`, { filename: "<airlock>" });

let mark = "";
let count = 0;
let interrupt = () => {};

/** @param {string} record */
function tellBoth(record) {
  for (const fd of [1, 2]) fs.writeSync(fd, `${mark}${record}\n`);
}

/** @param {object} event */
function send(event) {
  if (!mark) return;
  const data = Buffer.from(JSON.stringify(event));
  for (let start = 0; start < data.length; start += PAYLOAD) {
    const part = data.subarray(start, start + PAYLOAD);
    fs.writeSync(1, Buffer.concat([Buffer.from(mark + (start ? "+" : "[")), part, Buffer.from("\n")]));
  }
  fs.writeSync(1, `${mark}=\n`);
}

/** @param {unknown} value @param {boolean} main */
function show(value, main) {
  /** @type {Record<string, string>} */
  const formats = { "text/plain": util.inspect(value, { depth: 4, maxStringLength: null }) };
  if (Array.isArray(value) || (value && Object.getPrototypeOf(value) === Object.prototype)) {
    try {
      formats["application/json"] = JSON.stringify(value);
    } catch {
      // It has a cycle or a BigInt, and so only its text.
    }
  }
  send({ result: { main, formats } });
}

/** @param {unknown} thrown */
function describe(thrown) {
  if (!util.types.isNativeError(thrown) && !(thrown instanceof Error)) {
    return { name: "Error", value: util.format(thrown), traceback: `Uncaught ${util.inspect(thrown)}` };
  }
  const traceback = String(thrown.stack).replace(/\n\s+at [^\n]*(node:inspector|<airlock>)[^]*/, "");
  return { name: String(thrown.name), value: String(thrown.message), traceback };
}

/** Fetches the value that the inspector describes. @param {inspector.Runtime.RemoteObject} remote */
function fetchValue({ objectId, unserializableValue, value }) {
  if (!objectId) return unserializableValue ? vm.runInThisContext(unserializableValue) : value;
  session.post("Runtime.callFunctionOn", { objectId, functionDeclaration: `function () { "use strict"; ${BRIDGE}.value = this }` });
  session.post("Runtime.releaseObjectGroup", { objectGroup: "run" });
  return bridge.value;
}

/**
 * Rewrites the declaration at which V8 found that code is a module: an import becomes a call, and an export a plain declaration.
 * Going by V8's position leaves alone what only looks like one, in a string.
 * @param {string} code @param {inspector.Runtime.ExceptionDetails} where
 */
function rewriteDeclaration(code, { lineNumber, columnNumber }) {
  const start = code.split(/(?<=[\n\u2028\u2029]|\r(?!\n))/, lineNumber).join("").length + columnNumber;
  const exported = /^export\s+(?:default\s+)?(?=(?:async|class|const|function|let|var)\b)|^export\s*\{[^}]*\}(?!\s*from\b)/;
  const imported = /^import\s*(?:([\w$]+)\s*,?\s*)??(?:\*\s*as\s+([\w$]+)\s*|(\{[^}]*\})\s*)?(?:from\s*)?(["'][^"'\n]+["'])/;
  const rest = code.slice(start).replace(imported, (_, main, all, named, from) => {
    const bindings = [main && `{ default: ${main} }`, all, named?.replace(/\s+as\s+/g, ": ")].filter(Boolean);
    return `const ${(bindings.length ? bindings : ["{}"]).map((binding) => `${binding} = await ${BRIDGE}.import(${from})`).join(", ")};`;
  });
  return code.slice(0, start) + rest.replace(exported, "");
}

/** Code that the inspector runs has no module loader, so its import calls go through the kernel's. @param {string} code */
function bridgeImports(code) {
  const textOrCall = /\/\/.*|\/\*[^]*?\*\/|"(?:[^"\\\n]|\\[^])*"|'(?:[^'\\\n]|\\[^])*'|`(?:[^`\\]|\\[^])*`|(?<![.\w$])import(?=\s*\()/g;
  return /import\s*\(/.test(code) ? code.replace(textOrCall, (text) => (text === "import" ? `${BRIDGE}.import` : text)) : code;
}

/** @param {string} code @returns {Promise<{ value?: unknown, rewritten?: string }>} the code's value, or code to try in its place */
function evaluate(code) {
  return new Promise((resolve, reject) => {
    interrupt = () => reject(Object.assign(new Error("the code was interrupted"), { name: "Interrupted", stack: "" }));
    const options = { expression: `${code}\n//# sourceURL=cell-${count}`, replMode: true, awaitPromise: true, objectGroup: "run" };
    bridge.call = () =>
      session.post("Runtime.evaluate", options, (error, answer) => {
        if (error) return "code" in error && /terminated/.test(error.message) ? interrupt() : reject(error);
        const { result, exceptionDetails } = /** @type {inspector.Runtime.EvaluateReturnType} */ (answer);
        const outcome = fetchValue(result);
        // Resolving with a promise itself would leave the interrupt nothing to reject.
        if (!exceptionDetails) return Promise.resolve(outcome).then((value) => resolve({ value }), reject);
        // An error with a stack trace came from code that has begun, and must not run twice.
        const isModule = outcome instanceof SyntaxError && !exceptionDetails.stackTrace && /import statement|token 'export'/.test(outcome.message);
        const rewritten = isModule ? rewriteDeclaration(code, exceptionDetails) : code;
        return rewritten === code ? reject(outcome) : resolve({ rewritten });
      });
    callBridge.runInThisContext({ breakOnSigint: true });
  });
}

/** @param {string} code */
async function execute(code) {
  if (typescript) {
    if (!modules.stripTypeScriptTypes) throw new Error(`TypeScript needs Node 22.13 or later, and this is ${process.version}`);
    code = modules.stripTypeScriptTypes(code);
  }
  let outcome = await evaluate(bridgeImports(code));
  while (outcome.rewritten !== undefined) outcome = await evaluate(outcome.rewritten);
  if (outcome.value !== undefined) show(outcome.value, true);
}

/** @returns {AsyncGenerator<string, never>} */
async function* readFields() {
  let field = "";
  for await (const chunk of input.setEncoding("utf8")) {
    const [first, ...others] = chunk.split("\0");
    field += first;
    for (const next of others) {
      yield field;
      field = next;
    }
  }
  process.exit(0);
}

async function serve() {
  const fields = readFields();
  const next = async () => (await fields.next()).value;
  for (;;) {
    const runMark = await next();
    /** @type {Map<string, string | undefined>} */
    const before = new Map();
    for (let left = Number(await next()); left > 0; left--) {
      const [name, value] = (await next()).split(/=([^]*)/);
      before.set(name, process.env[name]);
      process.env[name] = value;
    }
    const code = await next();
    mark = runMark;
    tellBoth(`B${code ? ++count : count}`);
    await execute(code).catch((thrown) => send({ error: describe(thrown) }));
    await new Promise(setImmediate); // for what the code's last promises print
    for (const [name, value] of before) {
      if (value === undefined) delete process.env[name];
      else process.env[name] = value;
    }
    tellBoth("E");
    mark = "";
  }
}

Reflect.set(globalThis, "display", (/** @type {unknown[]} */ ...values) => values.forEach((value) => show(value, false)));
process.on("SIGINT", () => interrupt());
process.on("uncaughtException", (error) => console.error("Uncaught", describe(error).traceback.replace(/^Uncaught /, "")));
if (typescript) process.removeAllListeners("warning"); // that stripping types is experimental
serve();
