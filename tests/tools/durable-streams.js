// A Durable Streams server on loopback: durable-streams.js PORT [FOLDER]. It ends when its stdin closes.
import { DurableStreamTestServer } from '@durable-streams/server'

console.info = () => {}
const [port, dataDir] = process.argv.slice(2)
console.log(await new DurableStreamTestServer({ host: '127.0.0.1', port: Number(port), dataDir }).start())
process.stdin.on('end', () => process.exit()).resume()
