// ESLint is run from the top of the repository, so that it covers the code driver and the examples too.
import js from "@eslint/js";
import globals from "globals";
import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["**/dist/", "**/build/", "**/target/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.node } },
  { files: ["src/code/*.js"], languageOptions: { sourceType: "commonjs" } },
  {
    files: ["src/tools/browser/scripts/*.js"],
    languageOptions: { sourceType: "script", globals: globals.browser },
  },
  {
    files: ["bindings-node/src/*.ts"],
    extends: [typescript.configs.recommendedTypeChecked],
    languageOptions: { parserOptions: { projectService: true, tsconfigRootDir: import.meta.dirname } },
    rules: { "@typescript-eslint/explicit-module-boundary-types": "error" },
  },
  // The package's name does not resolve from that folder, so its rules do without type information.
  { files: ["tests/released/node/*.mts"], extends: [typescript.configs.recommended] },
);
