// What each server scenario of the suite must do. A scenario that is not listed is an error.
// Never list a fault in cagekit's protocol here: fix it.

/** These scenarios test cagekit, and every check in them must pass. */
export const PASSING = [
  "dns-rebinding-protection",
  "ping",
  "server-initialize",
  "server-session-lifecycle",
  "server-sse-multiple-streams",
  "tools-list",
];

/**
 * These scenarios pass without testing what they are named for. Each calls a tool that cagekit
 * lacks, and accepts the error result that says so. cagekit-cli/tests/test_mcp.py has the real tests.
 */
export const VACUOUS = ["tools-call-error", "tools-call-simple-text"];

/**
 * These scenarios need something of the suite's reference server. Each must fail exactly once, with
 * the text given here, so that its reason cannot hide another failure.
 */
export const NOT_APPLICABLE = [
  {
    reason: "it needs a tool of the reference server",
    failures: {
      "elicitation-sep1034-defaults": "did not request elicitation",
      "elicitation-sep1330-enums": "did not request elicitation",
      "json-schema-2020-12": "Tool 'json_schema_2020_12_tool' not found",
      "server-sse-polling": "Tool call failed",
      "tools-call-audio": "No audio content found",
      "tools-call-elicitation": "did not request elicitation",
      "tools-call-embedded-resource": "No resource content found",
      "tools-call-image": "No image content found",
      "tools-call-mixed-content": "Missing image content",
      "tools-call-sampling": "did not request sampling",
      "tools-call-with-progress": "No progress notifications received",
    },
  },
  // The rest get the error "method not found", whose message is the method's name.
  {
    reason: "cagekit does not declare the optional capability `completions`",
    failures: { "completion-complete": "Failed: completion/complete" },
  },
  {
    reason: "cagekit does not declare the optional capability `logging`",
    failures: {
      "logging-set-level": "Failed: logging/setLevel",
      "tools-call-with-logging": "-32601: logging/setLevel",
    },
  },
  {
    reason: "cagekit does not declare the optional capability `prompts`",
    failures: {
      "prompts-get-embedded-resource": "Failed: prompts/get",
      "prompts-get-simple": "Failed: prompts/get",
      "prompts-get-with-args": "Failed: prompts/get",
      "prompts-get-with-image": "Failed: prompts/get",
      "prompts-list": "Failed: prompts/list",
    },
  },
  {
    reason: "cagekit does not declare the optional capability `resources`",
    failures: {
      "resources-list": "Failed: resources/list",
      "resources-read-binary": "Failed: resources/read",
      "resources-read-text": "Failed: resources/read",
      "resources-subscribe": "Failed: resources/subscribe",
      "resources-templates-read": "Failed: resources/read",
      "resources-unsubscribe": "Failed: resources/subscribe",
    },
  },
];
