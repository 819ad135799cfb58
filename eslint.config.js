import js from "@eslint/js";
import { defineConfig, globalIgnores, includeIgnoreFile } from "eslint/config";
import globals from "globals";

export default defineConfig([
  includeIgnoreFile(`${import.meta.dirname}/.gitignore`),
  // These predate the checks. Take one off this list, and off that in tsconfig.json, when it is rewritten.
  globalIgnores(["router/src/page/assets/{api,chat,cluster,dom,main,tenants,turn}.js"]),
  js.configs.recommended,
  { files: ["router/src/page/**/*.js"], languageOptions: { globals: globals.browser } },
  { ignores: ["router/src/page/**"], languageOptions: { globals: globals.nodeBuiltin } },
]);
