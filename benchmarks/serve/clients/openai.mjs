import OpenAI from "openai";
import { zodFunction, zodResponseFormat } from "openai/helpers/zod";
import { z } from "zod";

const completions = new OpenAI().chat.completions;
const ask = (content) => ({ model: "gearshift", messages: [{ role: "user", content }] });

const parameters = z.object({ city: z.string() });
const weather = zodFunction({ name: "weather", parameters, function: ({ city }) => `dry in ${city}` });
let text = "";
const loop = completions.runTools({ ...ask("weather 0.01"), tools: [weather], stream: true });
await loop.on("content", (delta) => (text += delta)).done();
console.log(text);

const response_format = zodResponseFormat(z.object({ city: z.string(), degrees: z.number() }), "reading");
const { parsed } = (await completions.stream({ ...ask("typed"), response_format }).finalChatCompletion()).choices[0].message;
console.log(parsed.city, String(parsed.degrees));
