// Reads {jwks, cards} from standard input, and prints whether the SDK accepts each card's signature.
import { createPublicKey } from "node:crypto";
import { json } from "node:stream/consumers";
import { verifyAgentCardSignature } from "@a2a-js/sdk";
import { DefaultAgentCardResolver } from "@a2a-js/sdk/client";

console.debug = () => {};
const { jwks, cards } = await json(process.stdin);
const verify = verifyAgentCardSignature(async (kid) =>
  createPublicKey({ key: jwks.keys.find((key) => key.kid === kid), format: "jwk" }),
);
const accepts = (card) => verify(card).then(() => true, () => false);

const verdicts = [];
for (const card of cards) {
  const resolver = new DefaultAgentCardResolver({ fetchImpl: async () => Response.json(card) });
  verdicts.push({
    raw: await accepts(card),
    resolved: await accepts(await resolver.resolve("http://127.0.0.1/")),
  });
}
console.log(JSON.stringify(verdicts));
