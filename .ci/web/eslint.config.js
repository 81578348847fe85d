import js from "@eslint/js";
import globals from "globals";

const asMarkup = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "prefer-const": ["error", { destructuring: "all" }],
      "no-eval": "error",
      "no-restricted-properties": [
        "error",
        ...asMarkup.map((property) => ({ property, message: "A traced program's text must stay text." })),
      ],
    },
  },
];
