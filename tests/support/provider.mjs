// A certified OpenID provider on loopback, with its own pages for signing in. Any password will do.
// Arguments: the package's entry file. It prints its URL, then reads the client and the people as a line of JSON.
import { createServer } from "node:http";
import { once } from "node:events";
import { createInterface } from "node:readline";

const { default: Provider } = await import(process.argv[2]);
const server = createServer().listen(0, "127.0.0.1");
await once(server, "listening");
const url = `http://localhost:${server.address().port}`;
console.log(url);

const [line] = await once(createInterface({ input: process.stdin }), "line");
const { client, people } = JSON.parse(line);
const provider = new Provider(url, {
  clients: [client],
  claims: { email: ["email", "email_verified"], groups: ["groups"] },
  pkce: { required: () => true },
  findAccount: (_, id) => ({ accountId: id, claims: () => ({ sub: id, ...people[id] }) }),
});
provider.use(async (context, next) => {
  await next();
  context.set("Content-Security-Policy", "default-src 'none'"); // its pages would load a font from elsewhere
});
server.on("request", provider.callback());
console.log("ready");
