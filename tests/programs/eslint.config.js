import js from "@eslint/js";
import globals from "globals";

export default [
  js.configs.recommended,
  { ignores: ["console/**"], languageOptions: { globals: globals.node } },
  // The console runs in a browser, and so do parts of its tests.
  { files: ["console/**/*.js", "console_*.js"], languageOptions: { globals: globals.browser } },
  {
    files: ["console/**/*.js"],
    rules: {
      "no-eval": "error",
      "no-restricted-syntax": [
        "error",
        {
          selector: "Identifier[name=/HTML(Unsafe)?$|^(srcdoc|DOMParser|createContextualFragment)$/]",
          message: "Nothing may parse markup, or a user's text could become some.",
        },
      ],
    },
  },
];
