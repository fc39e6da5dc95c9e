import { existsSync, readdirSync, writeFileSync } from 'node:fs';
import { dirname, join, posix } from 'node:path';
import { hashPassword } from '@metaq/broker';
import { loadConfig } from '@metaq/broker/config';
import ts from 'typescript';
import { describe, expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { program } from '../../packages/cli/src/program.ts';
import builds from '../../tsdown.config.ts';
import { CHECKOUT, scratchFolder } from '../support/command.ts';
import { PAGES, readPage, samplesIn } from '../support/manual.ts';

/** JavaScript has no way to name the type of a message's value. */
const IS_UNKNOWN = 18046;

/** The compiler's complaints about each sample, as a module of its own that imports the package. */
function typeErrorsOf(samples) {
  const { config } = ts.readConfigFile(join(CHECKOUT, 'tsconfig.json'), ts.sys.readFile);
  const { options } = ts.convertCompilerOptionsFromJson(config.compilerOptions, CHECKOUT);
  const paths = Object.fromEntries(
    Object.entries(builds.find(({ name }) => name === 'cjs').entry).map(([name, source]) => [
      name === 'index' ? 'metaq' : `metaq/${name}`,
      [join(CHECKOUT, source)],
    ]),
  );
  const files = new Map(
    samples.map((sample, index) => [posix.join(CHECKOUT, `sample-${index}.${sample.language}`), sample]),
  );
  const host = ts.createCompilerHost(options);
  host.readFile = (path) => files.get(path)?.code ?? ts.sys.readFile(path);
  const prelude = join(CHECKOUT, 'test/support/manual-prelude.d.ts');
  const settings = { ...options, paths, checkJs: true, skipLibCheck: false, noUncheckedIndexedAccess: false };
  const compiler = ts.createProgram([prelude, ...files.keys()], settings, host);
  return [prelude, ...files.keys()].flatMap((path) =>
    ts
      .getPreEmitDiagnostics(compiler, compiler.getSourceFile(path))
      .filter(({ code }) => !(code === IS_UNKNOWN && path.endsWith('.js')))
      .map(
        ({ messageText }) =>
          `${files.get(path)?.place ?? path} ${ts.flattenDiagnosticMessageText(messageText, ' ')}`,
      ),
  );
}

test('the code samples have the right types', () => {
  // The benchmark's own code needs its peers' clients, which are installed apart.
  const samples = samplesIn('js', 'ts').filter(({ code }) => !code.includes('lab.'));
  const planted = { language: 'ts', place: 'planted', code: "await producer.send('t', 1, { delay: 1 });" };
  expect(samples.length).toBeGreaterThan(15);
  expect(typeErrorsOf([...samples, planted])).toEqual([expect.stringMatching(/^planted .*'delay'/)]);
});

describe('the command lines', () => {
  const CALL =
    /(?:^|[|&;($] *|(?:npx|-u metaq|--rm .*) )(?:metaq|node dist\/cli\.js)((?: +(?:'.*?'|".*?"|[^\s|&;<>#)]+))+)/gm;
  const scripts = samplesIn('sh', 'console').map(({ code }) =>
    code.replace(/\\\n/g, '').replace(/^ +/gm, ''),
  );
  const spans = PAGES.flatMap((page) => page.spans);
  const callsIn = (texts) =>
    texts.flatMap((text) => Array.from(text.matchAll(CALL), ([, call]) => call.trim()));

  (function silence(command) {
    command
      .exitOverride()
      .configureOutput({ writeOut() {}, writeErr() {} })
      .commands.forEach(silence);
  })(program);
  program.hook('preAction', () => program.error('It would run.', { code: 'accepted' }));

  /** What the real command says to each of `calls`, unless that has one of these codes. */
  function refusalsOf(calls, ...codes) {
    return calls.flatMap((call) => {
      // FLAG stands for one that the text names, and ID for any number.
      const words = call
        .replace(' FLAG', '')
        .replace(/\[?\bID\b]?/g, '0')
        .match(/'.*?'|".*?"|\S+/g);
      try {
        program.parse(
          words.map((word) => word.replace(/^(['"])(.*)\1$/, '$2')),
          { from: 'user' },
        );
      } catch ({ code, message }) {
        if (!['accepted', 'commander.helpDisplayed', ...codes].includes(code))
          return `metaq ${call}: ${message}`;
      }
      return [];
    });
  }

  test('in samples are whole, and right', () => {
    const calls = callsIn([...scripts, 'echo | metaq produce t --planted # comment']);
    expect(calls.length).toBeGreaterThan(25);
    expect(refusalsOf(calls)).toEqual([expect.stringContaining("unknown option '--planted'")]);
  });

  test('in the text are right as far as they go', () => {
    const calls = callsIn([...spans, 'metaq groups planted']);
    const omissions = ['missingArgument', 'optionMissingArgument', 'missingMandatoryOptionValue'];
    expect(refusalsOf(calls, ...omissions.map((name) => `commander.${name}`))).toEqual([
      expect.stringContaining('metaq groups planted'),
    ]);
  });

  test('name npm scripts that exist', () => {
    const names = [...scripts, ...spans].join('\n').match(/(?<=npm run )[\w:-]+/g);
    expect(Object.keys(manifest.scripts)).toEqual(expect.arrayContaining(names));
  });
});

test.for(samplesIn('ini'))('the settings at $place load', async ({ code }) => {
  const file = join(scratchFolder(), 'server.ini');
  writeFileSync(file, code.replace(/scrypt-\S*…/g, await hashPassword('a password')));
  expect((await loadConfig(file, code.includes('brokerId') ? {} : { brokerId: '0' })).ignored).toEqual([]);
});

test('every link within the project leads somewhere', () => {
  const broken = PAGES.flatMap(({ path, links }) =>
    links
      .filter((link) => {
        if (URL.canParse(link)) return false;
        const [file, anchor] = link.split('#');
        const target = file ? join(dirname(path), file) : path;
        return !existsSync(join(CHECKOUT, target)) || (anchor && !readPage(target).anchors.includes(anchor));
      })
      .map((link) => `${path}: ${link}`),
  );
  expect(PAGES.flatMap(({ links }) => links).length).toBeGreaterThan(100);
  expect(broken).toEqual([]);
});

test('every source file and folder that a page names exists', () => {
  const folders = ['packages', 'test', 'bench/src', 'deploy', 'examples', 'scripts', 'conf', 'client'];
  const tree = folders
    .flatMap((folder) => [
      folder,
      ...readdirSync(join(CHECKOUT, folder), { recursive: true }).map((path) => posix.join(folder, path)),
    ])
    .filter((path) => !path.includes('node_modules'))
    .map((path) => `/${path}`);
  // A path may be relative to a package or to the path before it, so any ending of a real path is accepted.
  const exists = (path) => tree.some((real) => real.endsWith(`/${path.replace(/\/$/, '')}`));
  const isSourcePath = (span, page) =>
    /^[\w-][\w./-]*$/.test(span) &&
    (/\.tsx?$/.test(span) ||
      folders.some((folder) => span.startsWith(`${folder}/`)) ||
      (page.endsWith('architecture.md') && span.endsWith('/') && span !== 'bench/'));
  const named = [...PAGES, { path: 'planted', spans: ['log/planted.ts'] }]
    .filter(({ path }) => path !== 'CHANGELOG.md')
    .flatMap(({ path, spans }) =>
      spans.filter((span) => isSourcePath(span, path)).map((span) => [path, span]),
    );
  expect(named.length).toBeGreaterThan(80);
  expect(named.filter(([, span]) => !exists(span))).toEqual([['planted', 'log/planted.ts']]);
});
