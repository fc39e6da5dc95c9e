// Biome checks the rest of the project. Java's warnings are errors where its driver is compiled.
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { JVM_FLAGS } from '../../packages/testing/src/zookeeper/launcher.ts';
import { installJars, javaCommand } from '../support/java.ts';
import { runProgram } from '../support/program.ts';
import { DRIVERS, go, installPythonPackages } from './clients.ts';

const BENCH = join(DRIVERS, '../../../bench/kafka-load');

test('the Java programs are formatted', async () => {
  const jars = await installJars('java-format', ['com.google.googlejavaformat:google-java-format:1.28.0']);
  const compilerPackages = ['api', 'code', 'file', 'main', 'parser', 'tree', 'util'].map(
    (name) => `--add-exports=jdk.compiler/com.sun.tools.javac.${name}=ALL-UNNAMED`,
  );
  const format = javaCommand(jars, 'com.google.googlejavaformat.java.Main', [
    ...JVM_FLAGS,
    ...compilerPackages,
  ]);
  const sources = [
    join(DRIVERS, 'java/Driver.java'),
    join(DRIVERS, '../../chaos/KafkaClient.java'),
    join(BENCH, 'PerformanceTools.java'),
  ];
  expect(await runProgram([...format, '--dry-run', ...sources])).toBe('');
});

test('the Go programs are formatted and pass go vet', async () => {
  const gofmt = join((await go('env', 'GOROOT')).trim(), 'bin/gofmt');
  expect(await runProgram([gofmt, '-d', join(DRIVERS, 'go'), BENCH])).toBe('');
  await go('vet', './...');
  await go('-C', join(BENCH, 'franz-go'), 'vet');
});

test('the Python drivers are formatted and pass ruff', async () => {
  const ruff = join(await installPythonPackages(), 'bin/ruff');
  const cwd = join(DRIVERS, 'python');
  await runProgram([ruff, 'format', '--diff', '--no-cache'], { cwd });
  await runProgram([ruff, 'check', '--no-cache'], { cwd });
});
