// Times a call from Node against `execFile`.
import { Sandbox } from "cagekit";

import { compare, spawn } from "./timing.mjs";

const sb = await Sandbox.create();
const call = () => sb.run("true", { check: true });
await compare("A call from Node", call, "execFile", () => spawn("true"));
