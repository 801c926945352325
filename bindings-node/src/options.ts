// The options that a program can give a sandbox besides the policy's keys.

import type { Abortable, Optional } from "./arguments.js";
import type { ToolContext } from "./commands.js";
import type { Policy } from "./policy.js";
import type { Call, Json, Progress, Snapshot, ToolResult } from "./results.js";

/** A tool of your own. An error that it throws is shown to the model. */
export interface Tool {
  name: string;
  description: string;
  inputSchema: Readonly<Record<string, unknown>>;
  /** Runs in your process. Nothing has checked the arguments against the schema. */
  call(args: Record<string, Json>, sandbox: ToolContext): ToolAnswer | Promise<ToolAnswer>;
}

/** What a tool of your own returns: text, or a result of which only `text` is required. */
export type ToolAnswer = string | (Pick<ToolResult, "text"> & Optional<ToolResult>);

/** Everything that a sandbox can be given. */
export type Options = Policy &
  Abortable &
  Optional<{
    /** A TOML, YAML or JSON file. The other options override its keys. */
    policyFile: string;
    /** The files that the sandbox starts with. */
    snapshot: Snapshot | string;
    /**
     * Decides on each call. Only `true` allows the call, and a string is the reason for a denial.
     * Throwing, or taking over 10 minutes, denies the call too.
     */
    approve: (call: Call) => boolean | string | Promise<boolean | string>;
    /** Tools of your own, to offer beside the built-in ones. */
    customTools: readonly Tool[];
    /** Called for each step while an image is pulled or built, or a pod starts. */
    onProgress: (progress: Progress) => unknown;
  }>;

export type PoolOptions = Options & { size: number } & Optional<{ maxConcurrent: number }>;

/** How to reach a server. */
export type ServerOptions = Abortable &
  Optional<{
    /** The default is the value of `CAGEKIT_TOKEN`. */
    token: string;
    /** A PEM file with the certificates that verify the server, instead of the system's. */
    caFile: string;
  }>;

/**
 * What a client may change in a server's profile. A limit can only be lowered, `network` and
 * `tools` can only be a part of the profile's, and the other keys add to it.
 */
export type Narrowing = Pick<
  Policy,
  | "memory"
  | "cpus"
  | "processes"
  | "disk"
  | "callTimeout"
  | "callTimeoutMs"
  | "maxOutput"
  | "lifetime"
  | "lifetimeMs"
  | "idleTimeout"
  | "idleTimeoutMs"
  | "network"
  | "tools"
  | "denyNetwork"
  | "denyCommands"
  | "denySyscalls"
  | "require"
  | "files"
  | "env"
  | "labels"
>;

/** Everything that a sandbox on a server can be given. */
export type ConnectOptions = ServerOptions &
  Narrowing &
  Optional<{
    /** Finds a sandbox that is running. It cannot go with an option that describes a new one. */
    id: string;
    /** One of the server's profiles. The default is `default`. */
    profile: string;
    /** One of the server's snapshots, whose files the sandbox starts with. */
    snapshot: Snapshot | string;
    /** Gives the sandbox the token's persistent workspace. */
    persistent: boolean;
  }>;
