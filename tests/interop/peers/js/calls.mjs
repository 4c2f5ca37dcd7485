// Serves the calls that tests/interop/clients.py describes.
import { createServer } from 'node:http';
import { json } from 'node:stream/consumers';

export function serve(perform) {
  createServer(async (request, response) => {
    const emit = (line) => response.write(`${JSON.stringify(line)}\n`);
    try {
      for await (const line of perform(await json(request))) emit(line);
    } catch (error) {
      emit({ error: `${error.name}: ${error.message}` });
    }
    response.end();
  }).listen(process.argv.at(-1), '127.0.0.1');
}
