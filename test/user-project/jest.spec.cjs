require('./runner-suite.cjs')({ test, expect, beforeAll, afterAll, runner: jest, load: require });
