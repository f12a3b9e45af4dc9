// Plays the scene that its first argument names. The second has the scene's facts, as JSON.
import { withConsole } from "./console_browser.js";
import * as tasks from "./console_tasks.js";
import * as troubles from "./console_troubles.js";

const scene = { ...tasks, ...troubles }[process.argv[2]];
const facts = JSON.parse(process.argv[3]);
await withConsole(facts.url, (page) => scene(page, facts));
process.stdin.destroy();
