/** Builds tables from the schemas in Kafka's own jar, so that our tables are no part of what the test believes. */
import { mkdtemp, readdir, readFile, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import * as codec from '../../../packages/broker/src/protocols/kafka/codec/index.ts';
import { installKafka, KAFKA_VERSION } from '../../support/apache-kafka.ts';
import { runProgram } from '../../support/program.ts';

const PRIMITIVES = { ...codec };

/** Returns each API by its name, with the versions that Kafka still speaks. Fields have Kafka's names, in camel case. */
export async function referenceApis(names: string[]): Promise<Record<string, codec.KafkaApi>> {
  const jars = dirname(await installKafka());
  const jar = (await readdir(jars)).find((name) => name === `kafka-clients-${KAFKA_VERSION}.jar`);
  const cwd = await mkdtemp(join(tmpdir(), 'metaq-test-'));
  try {
    await runProgram(['jar', 'xf', join(jars, jar), 'common/message'], { cwd });
    const read = async (name) =>
      JSON.parse(
        (await readFile(join(cwd, `common/message/${name}.json`), 'utf8')).replace(/^\s*\/\/.*/gm, ''),
      );
    const apis = {};
    for (const name of names) {
      const [request, response] = [await read(`${name}Request`), await read(`${name}Response`)];
      apis[name] = new codec.KafkaApi({
        ...{ name, key: request.apiKey, versions: rangeOf(request.validVersions) },
        flexibleSince: rangeOf(request.flexibleVersions)[0],
        ...{ request: tableOf(request.fields), response: tableOf(response.fields) },
      });
    }
    return apis;
  } finally {
    await rm(cwd, { recursive: true });
  }
}

/** Describes what one version of a table puts on the wire, without its names and its tagged fields. */
export function layoutOf(table: codec.Table, version: number, showsNull: boolean) {
  const describe = ({ spec: { type, nullableSince } }) => {
    if (type.kind === 'struct') return layoutOf(type.table, version, showsNull);
    const kind = type.kind === 'array' ? `[${describe(type.item)}]` : type.kind;
    return showsNull && version >= nullableSince ? `${kind}?` : kind;
  };
  return Object.values(table)
    .filter(
      ({ spec }) => spec.firstVersion <= version && version <= spec.lastVersion && spec.tag === undefined,
    )
    .map(describe)
    .join(' ');
}

function rangeOf(text = 'none'): [number, number] {
  if (text === 'none') return [Infinity, Infinity];
  const [first, last = first] = text.replace('+', '-Infinity').split('-').map(Number);
  return [first, last];
}

function tableOf(fields) {
  return Object.fromEntries(
    fields.map((each) => [each.name[0].toLowerCase() + each.name.slice(1), fieldOf(each)]),
  );
}

function fieldOf({ type, fields, versions, nullableVersions, tag, default: given }) {
  const name = type.replace('[]', '').replace('bool', 'boolean');
  const item = fields ? codec.struct(tableOf(fields)) : PRIMITIVES[name];
  const [first, last] = rangeOf(versions);
  let field = (type.startsWith('[]') ? codec.arrayOf(item) : item).since(first).upTo(last);
  field = field.nullable(rangeOf(nullableVersions)[0]);
  if (given !== undefined) field = field.default(defaultOf(name, `${given}`));
  return tag === undefined ? field : field.tagged(Number(tag));
}

function defaultOf(type: string, text: string) {
  if (text === 'null') return null;
  if (type === 'string') return text;
  return type === 'boolean' ? text === 'true' : Number(text);
}
